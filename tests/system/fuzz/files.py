"""What holds for every attached file: it becomes text or a note, or gets a 400 that names it."""

from urllib.parse import quote

from tests.support.pdfs import file_part, in_any_script, letters, pdf
from tests.system.fuzz.requests import PIECES, check_response

_PDFS = (pdf("One", "Two"), pdf("Open", password=""), in_any_script("天气"))
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
_HEADS = ("", "data:text/plain;base64,", " DATA:;charset=utf-8;BASE64,", "data:,", "data:")


def check_file(rig, draw):
    gateway = rig.gateway("qwen3")
    if draw.one_in(32):  # Each PDF starts a process.
        data = draw.pick(_PDFS)
    else:
        data = draw.text(PIECES, 8).encode(draw.pick(_ENCODINGS), errors="replace")
    for _ in range(draw.below(3)):
        at = draw.below(len(data) + 1)
        data = data[:at] + bytes(draw.some(lambda: draw.below(256), 4)) + data[at + draw.below(9) :]
    source = draw.pick(_HEADS) + draw.pick((letters, letters, letters, quote))(data)
    if draw.one_in(8):
        at = draw.below(len(source) + 1)
        source = source[:at] + draw.text(PIECES).encode(errors="replace").decode() + source[at:]
    messages = [{"role": "user", "content": [file_part(source, "a")]}]
    is_history = draw.one_in(2)
    if is_history:
        messages += [{"role": "assistant", "content": "Ok"}, {"role": "user", "content": "Hi"}]
    response = rig.run(gateway.http.post("/tokenize", json={"messages": messages}))
    check_response(response.status_code, response.headers["content-type"], response.text, source)
    if response.status_code != 200:
        assert not is_history and response.json()["error"]["code"] == "invalid_file", source
