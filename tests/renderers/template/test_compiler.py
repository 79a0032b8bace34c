from itertools import product

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from renderers.template.sandbox import sandbox

STOCK = ImmutableSandboxedEnvironment()
OWNERS = [
    "{'a': 1, 'get': 2, 'first': 3, 'split': 4, '_b': 5, 'pop': 6, 'class': 7}",
    "{}",
    "namespace(a=1, get=2, first=3, split=4, _b=5, pop=6, class=7)",
    "namespace({'a': none}, format='{0.__class__}'.format)",
    "'a {0.__class__}'",
    "'a<' | safe",
    "['a']",
    "loop",
    "none",
    "absent",
]
NAMES = ["a", "get", "first", "split", "_b", "pop", "class", "format", "__dict__", "__init__"]
USES = ["x.NAME is defined", "x.NAME is number and x.NAME", "x['NAME'] is defined", "x.NAME('a')"]


def outcome(template, **variables):
    try:
        return template.render(variables)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("name", NAMES)
def test_every_look_up_gives_what_jinjas_own_sandbox_does(name):
    owners = "".join(
        f"{{% if at == {at} %}}{{% set x = {x} %}}{{% endif %}}" for at, x in enumerate(OWNERS)
    )
    uses = "".join(
        f"{{% if use == {at} %}}{{{{ {use} }}}}{{% endif %}}" for at, use in enumerate(USES)
    )
    source = f"{{% for _ in 'a' %}}{owners}{uses.replace('NAME', name)}{{% endfor %}}"
    ours, stock = sandbox.from_string(source), STOCK.from_string(source)
    for at, use in product(range(len(OWNERS)), range(len(USES))):
        found, wanted = outcome(ours, at=at, use=use), outcome(stock, at=at, use=use)
        # A private name is refused either way, as unsafe or as undefined.
        is_refused = name.startswith("__") and isinstance(found, type) and isinstance(wanted, type)
        assert found == wanted or is_refused, (OWNERS[at], USES[use])


@pytest.mark.parametrize(
    "source",
    [
        "{% macro m(a, b=2) %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}"
        "{{ m(1) }}{{ m(b=3, a=4) }}{{ m(1, 2, 3, if=4) }}{{ m(*[1], **{'c': 2}) }}",
        "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(a) m() %}{{ a }}{% endcall %}",
        "{% for n in [{'a': [{'a': []}]}] recursive %}({{ loop(n.a) }}){% endfor %}",
        "{% set d = {'a': 1} %}{% set n = namespace(d) %}{% set n.a = 2 %}{{ d }}{{ n }}",
        "{% set n = namespace() %}{% set n.__class__ = 1 %}{% set n.a %}b{% endset %}{{ n }}",
        "{% set d = {} %}{% set d.a = 1 %}",
        "{{ range(1000000) }}",
        "{{ unsafe() }}",
    ],
)
def test_calls_and_namespaces_work_as_in_jinjas_own_sandbox(source):
    def unsafe():
        return "called"

    unsafe.unsafe_callable = True
    wanted = outcome(STOCK.from_string(source), unsafe=unsafe)
    assert outcome(sandbox.from_string(source), unsafe=unsafe) == wanted
