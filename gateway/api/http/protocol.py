"""uvicorn's HTTP/1.1 protocol, changed to serve a request whose offer of an upgrade is declined.

Java's HttpClient sends `Upgrade: h2c` by default. httptools stops at the end of the head of any
request that offers an upgrade, so uvicorn would serve it without its body.
"""

from __future__ import annotations

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_INVALID = "Invalid HTTP request received."


class HttpProtocol(HttpToolsProtocol):
    """Upgrades to WebSocket, and parses any other offer again without its Upgrade header."""

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        while data and self.parser:  # There is no parser once the connection is lost.
            try:
                self.parser.feed_data(data)
                return
            except HttpParserError:
                self._refuse()
                return
            except HttpParserUpgrade as stop:
                data = memoryview(data)[stop.args[0] :]
            if super()._should_upgrade():
                self.handle_websocket_upgrade()
                return
            if not self._parse_head_again():
                self._refuse()
                return

    def _should_upgrade(self) -> bool:
        """uvicorn asks this only of an offer, and then leaves the request to `data_received`."""
        return True

    def _refuse(self) -> None:
        self.logger.warning(_INVALID)
        self.send_400_response(_INVALID)

    def _parse_head_again(self) -> bool:
        """Start the request as if it had offered nothing. False if it is still not valid."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = HttpRequestParser(self)  # The old one may expect no more requests.
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's has.
        try:
            self.parser.feed_data(b"\r\n".join([*lines, b"", b""]))
        except (HttpParserError, HttpParserUpgrade):  # CONNECT is an upgrade by itself.
            return False
        return True
