"""Images as clients send them, broken ones, the limits, and fetching."""

import asyncio
import base64
import gzip
import random
from io import BytesIO
from urllib.parse import quote

import httpx
import PIL.Image
import PIL.ImageOps
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LocalServer
from pydantic import ValidationError

from gateway.config.settings import ModelSettings, ServerSettings
from gateway.images.decode import ImageReader
from gateway.images.download import is_listed
from renderers.conversation import Image
from tests.support.images import called, data_url, image, picture, result, url_of, user

PNG = picture()
LETTERS = base64.b64encode(PNG).decode()


async def problem(gateway, url):
    """What is said of the second image of two."""
    error = await gateway.refusal(messages=[user(image(), "and", image(url))])
    assert (error["param"], error["code"]) == ("messages[0].content[2]", "invalid_image")
    assert not gateway.worker.requests
    return error["message"]


async def test_workers_get_a_clean_data_url_however_it_was_written(seeing):
    gateway = await seeing()
    urls = [
        f"data:image/png;base64,{base64.encodebytes(PNG).decode()}",
        f"data:image/jpeg;charset=utf-8;base64,{LETTERS.rstrip('=')}",
        f"DATA:;BASE64,{base64.urlsafe_b64encode(PNG).decode()}",
        f" \n{url_of()}\n",
        f"data:image/png;base64,{quote(LETTERS, safe='')}",
    ]
    bare = {"type": "image_url", "image_url": url_of()}
    await gateway.whole(messages=[user(*map(image, urls), bare)])
    assert gateway.worker.images == [url_of()] * 6


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "gif"])
async def test_each_format_is_served_whole_and_refused_cut_short(seeing, kind):
    gateway, data = await seeing(), picture(300, 200, kind)
    assert "damaged" in await problem(gateway, data_url(data[: len(data) * 3 // 4], kind))
    await gateway.whole(messages=[user(image(data_url(data, kind)))])
    assert gateway.worker.images == [data_url(data, kind)]


def test_a_photo_is_measured_the_way_up_that_it_is_shown():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    url = data_url(picture(300, 200, "JPEG", exif=exif.tobytes()))
    assert ImageReader(ModelSettings(model="m")).read(Image(url, "here")).size == (200, 300)


@pytest.mark.parametrize(("kind", "orientation"), [("JPEG", 6), ("PNG", 3), ("WEBP", 8)])
async def test_k3_is_sent_a_photo_the_way_up_that_it_is_shown(seeing, kind, orientation):
    gateway = await seeing()
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    exif[0x010F] = "A phone"
    data = picture(300, 200, kind, exif=exif.tobytes())
    await gateway.whole(messages=[user(image(data_url(data)), image(data_url(data)))])
    first, second = gateway.worker.images
    sent = PIL.Image.open(BytesIO(base64.b64decode(first.partition(",")[2])))
    shown = PIL.ImageOps.exif_transpose(PIL.Image.open(BytesIO(data)))
    assert first == second and (sent.format, sent.size) == (kind, shown.size)
    assert 0x0112 not in sent.getexif()
    corners = [each.convert("L").getpixel((0, 0)) for each in (sent, shown)]
    assert corners[0] == pytest.approx(corners[1], abs=8)


async def test_a_bad_image_is_named_with_its_cause(seeing):
    gateway = await seeing(max_image_mb=1, max_image_megapixels=0.5)
    causes = {
        "data:image/png;base64,not*base64": "not Base64",
        "data:image/png;base64,é": "not Base64",
        "data:image/svg+xml,<svg/>": "not Base64",
        "data:image/png;base64,": "not a PNG",
        data_url(picture(kind="BMP")): "not a PNG",
        data_url(PNG + bytes(1 << 20)): "--max-image-mb",
        url_of(1000, 501): "--max-image-megapixels",
        "file:///cat.png": "http or https",
        "cat.png": "http or https",
        **{
            base64.b64encode(picture(kind=kind)).decode(): "lacks the data: prefix"
            for kind in ("PNG", "JPEG", "WEBP", "GIF")
        },
    }
    for url, cause in causes.items():
        assert cause in await problem(gateway, url)


async def test_too_many_images_tell_an_agent_to_compact(seeing):
    gateway = await seeing(max_images=2)
    await gateway.whole(messages=[user(image(), image())])
    error = await gateway.refusal(messages=[user(image(), image()), user(image())])
    assert error["code"] == "context_length_exceeded" and "3 images > 2" in error["message"]


@pytest.fixture
async def sites():
    """Two servers on loopback, which differ by port and note what they are asked for."""
    large = PNG + random.Random(0).randbytes(700_000)

    async def serve(request):
        request.app[asked].append(request.path)
        match request.path:
            case "/cat":
                return web.Response(body=PNG)
            case "/large":
                return web.Response(body=large)
            case "/packed":
                return web.Response(body=gzip.compress(PNG), headers={"content-encoding": "gzip"})
            case "/page":
                return web.Response(text="<html>")
            case "/go":
                raise web.HTTPFound(request.query.get("to", "/go"))
            case "/endless" | "/slow":
                response = web.StreamResponse()
                await response.prepare(request)
                while True:
                    await response.write(b"x" * (1 if request.path == "/slow" else 1 << 16))
                    await asyncio.sleep(0.001)
        raise web.HTTPNotFound

    asked, servers = web.AppKey("asked"), []
    for _ in range(2):
        app = web.Application()
        app.router.add_get("/{path}", serve)
        servers.append(server := LocalServer(app, host="127.0.0.1"))
        app[asked] = server.asked = []
        await server.start_server()
        server.name = f"127.0.0.1:{server.port}"
    yield servers
    for server in servers:
        await server.close()


async def test_nothing_is_fetched_by_default(seeing, sites):
    assert "--image-host" in await problem(await seeing(), f"http://{sites[0].name}/cat")
    assert not sites[0].asked


async def test_a_listed_hosts_image_is_fetched_once_and_sent_inline(seeing, sites):
    gateway = await seeing(image_host=[site.name for site in sites])
    url = f"http://{sites[0].name}/go?to=http://{sites[1].name}/cat"
    await gateway.whole(messages=[user(image(url), image(url_of(9, 9)), image(url))])
    assert gateway.worker.images == [url_of(), url_of(9, 9), url_of()]
    assert [site.asked for site in sites] == [["/go"], ["/cat"]]


async def test_each_redirect_is_checked(seeing, sites):
    listed, other = sites
    gateway = await seeing(image_host=[listed.name])
    for url in (
        f"http://{listed.name}/go?to=http://{other.name}/cat",
        f"http://{listed.name}/go?to=/go?to=//{other.name}/cat",
        f"http://{listed.name}@{other.name}/cat",
    ):
        assert f"{other.name}, which --image-host does not list" in await problem(gateway, url)
    assert not other.asked


async def test_a_fetch_that_fails_says_why(seeing, sites):
    await sites[1].close()
    gateway = await seeing(image_host=[site.name for site in sites], max_image_mb=1)
    causes = {"gone": "404", "go": "redirects over", "page": "not a PNG", "endless": "over 1 MB"}
    causes["packed"] = "Content-Encoding gzip"
    for path, cause in causes.items():
        assert cause in await problem(gateway, f"http://{sites[0].name}/{path}")
    assert "cannot be fetched" in await problem(gateway, f"http://{sites[1].name}/cat")


async def test_an_image_in_a_result_that_cannot_be_fetched_becomes_a_note(seeing, sites):
    gateway = await seeing(image_host=[sites[0].name])
    good, missing, unlisted = (
        image(f"http://{sites[at].name}/{path}") for at, path in ((0, "cat"), (0, "no"), (1, "cat"))
    )
    messages = [user("Hi"), called("a"), result("a", missing, good, unlisted, missing)]
    await gateway.whole(messages=messages)
    assert len(gateway.worker.images) == 1
    assert gateway.prompt.count("it cannot be fetched: its host answers 404.]") == 2
    assert "which --image-host does not list.]" in gateway.prompt
    error = await gateway.refusal(messages=[*messages, user(missing)])
    assert error["param"] == "messages[3].content[0]"


async def test_a_host_that_trickles_is_given_up(seeing, sites):
    gateway = await seeing(image_host=[sites[0].name], image_seconds=0.1)
    assert "over 0.1 seconds" in await problem(gateway, f"http://{sites[0].name}/slow")


@pytest.mark.parametrize("second", ["large", "large?again"])
async def test_remote_images_together_are_held_to_the_limit_of_a_body(seeing, sites, second):
    gateway = await seeing(image_host=[sites[0].name], max_body_mb=1)
    images = [image(f"http://{sites[0].name}/{path}") for path in ("large", second)]
    assert "--max-body-mb" in (await gateway.refusal(messages=[user(*images)]))["message"]


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://Cdn.Example/a", True),
        ("http://cdn.example:80/a", True),
        ("https://a.b.pics.example/a", True),
        ("http://[::1]:9000/a", True),
        ("https://cdn.example:8443/a", False),
        ("https://cdn.example:0/a", False),
        ("https://cdn.example.other.example/a", False),
        ("https://notpics.example/a", False),
        ("https://pics.example/a", False),
        ("ftp://cdn.example/a", False),
    ],
)
def test_a_host_is_listed_by_its_whole_name_and_port(url, listed):
    hosts = ServerSettings(image_host=["CDN.example", "*.pics.example", "[::1]:9000"]).image_host
    assert is_listed(httpx.URL(url), hosts) is listed


@pytest.mark.parametrize("host", ["*", "https://cdn.example", "cdn.example/pics"])
def test_a_host_is_not_a_url_or_everything(host):
    with pytest.raises(ValidationError, match="HOST"):
        ServerSettings(image_host=[host])


async def test_the_choices_copies_of_the_images_are_held_to_the_limit_of_a_body(seeing):
    gateway = await seeing(max_body_mb=1)
    messages = [user(image(data_url(PNG + bytes(300_000))))]
    error = await gateway.refusal(messages=messages, n=3)
    assert error["param"] == "n" and "1 MB. Lower n, or see --max-body-mb" in error["message"]
    assert not gateway.worker.requests
    assert len((await gateway.whole(messages=messages, n=2))["choices"]) == 2


async def test_a_webp_has_a_quarter_of_the_pixels(seeing):
    gateway = await seeing(max_image_megapixels=1)
    said = await problem(gateway, data_url(picture(500, 501, "WEBP")))
    assert "over 0.25 megapixels, the limit for WebP" in said
    await gateway.whole(messages=[user(image(data_url(picture(500, 500, "WEBP"))))])


def jpeg_of(scans):
    data = picture(kind="JPEG", progressive=True)
    last = data[data.rindex(b"\xff\xda") : -2]
    return data[:-2] + last * (scans - data.count(b"\xff\xda")) + data[-2:]


async def test_a_jpeg_with_too_many_scans_is_refused(seeing):
    gateway = await seeing()
    assert "over 100 scans" in await problem(gateway, data_url(jpeg_of(101)))
    await gateway.whole(messages=[user(image(data_url(jpeg_of(100))))])


def test_scans_in_a_jpegs_metadata_or_after_its_end_do_not_count():
    other = jpeg_of(101)
    url = data_url(picture(kind="JPEG", progressive=True, comment=other) + other)
    assert ImageReader(ModelSettings(model="m")).read(Image(url, "here")).size == (64, 48)
