"""aioapns's connection and pool, cured so that a push is written once and its call always ends.

As they come, they resend after a disconnect, match replies by apns-id, ignore flow control both ways,
hang on a reset or an error without a body, and lose the connection over a cancelled send.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from aioapns.connection import APNsBaseConnectionPool, APNsTLSClientProtocol
from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from yarl import URL

from .base import CallFailed, Unavailable, Unknown
from .http import MAX_REPLY_BYTES, Reply
from .push import MAX_PAYLOAD

_CONNECTIONS = 4


@dataclass(slots=True)
class _Stream:
    ended: asyncio.Future[Reply | CallFailed]
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    def end(self, otherwise: CallFailed) -> None:
        """A status says how it ended, whatever became of the body."""
        status = self.headers.get(":status", "")
        if not self.ended.done():
            reply = Reply(int(status), self.headers, self.body) if status.isdecimal() else None
            self.ended.set_result(reply or otherwise)


class Connection(APNsTLSClientProtocol):
    INACTIVITY_TIME = 300  # Apple wants connections kept, but NAT gateways forget idle ones soon after this

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__(apns_topic="")
        self.conn.config.header_encoding = "latin-1"
        # Huffman coding is optional, and in Python it takes a third of a push's time.
        self.conn.encoder.encode = partial(self.conn.encoder.encode, huffman=False)  # type: ignore[method-assign]
        self.greeted = asyncio.Event()  # until the server's settings come, its stream limit is not known
        self.retired = False
        self.closed = False
        self._on_change = on_change
        self._streams: dict[int, _Stream] = {}
        self._reads = 0

    @property
    def is_busy(self) -> bool:
        """Whether a push could not be written whole, now."""
        limits = self.conn.remote_settings
        return (
            self.retired
            or len(self._streams) >= limits.max_concurrent_streams
            or min(self.conn.outbound_flow_control_window, limits.initial_window_size) < MAX_PAYLOAD
        )

    async def post(self, headers: dict[str, str], payload: bytes) -> Reply:
        """Call it straight after `Pool.acquire`, before anything else can take the room."""
        try:
            stream_id = self.conn.get_next_available_stream_id()
            self.conn.send_headers(stream_id, list(headers.items()))
            self.conn.send_data(stream_id, payload, end_stream=True)
        except H2Error as error:
            self.retire()
            raise Unavailable(f"not written: {type(error).__name__}") from error
        stream = self._streams[stream_id] = _Stream(self.loop.create_future())
        reads = self._reads
        self.flush()
        try:
            ending = await stream.ended
        except asyncio.CancelledError:
            if self._streams.pop(stream_id, None):
                with suppress(H2Error):
                    self.conn.reset_stream(stream_id, ErrorCodes.CANCEL)
                # Silence for a whole timeout: the path may be dead, which TCP takes minutes to notice.
                self.retired |= reads == self._reads
                self._settle()
            raise
        if isinstance(ending, CallFailed):
            raise ending
        return ending

    def retire(self) -> None:
        """Take no more pushes, and close once those in flight have ended."""
        self.retired = True
        self._settle()

    def data_received(self, data: bytes) -> None:
        self._reads += 1
        try:
            for event in self.conn.receive_data(data):
                self._handle(event)
        except H2Error:
            self.close()
        self._settle()

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.RemoteSettingsChanged():
                self.greeted.set()
            case events.ResponseReceived() if event.stream_id in self._streams:
                self._streams[event.stream_id].headers = {str(k): str(v) for k, v in event.headers}
            case events.DataReceived():
                self.conn.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if stream := self._streams.get(event.stream_id):
                    stream.body = (stream.body + event.data)[:MAX_REPLY_BYTES]
            case events.StreamReset(error_code=ErrorCodes.REFUSED_STREAM):
                self._end(event.stream_id, Unavailable("stream refused"))
            case events.StreamEnded() | events.StreamReset():
                self._end(event.stream_id, Unknown("no answer: stream reset"))
            case events.ConnectionTerminated(last_stream_id=int(last)):
                for stream_id in [each for each in self._streams if each > last]:
                    self._end(stream_id, Unavailable("not processed before GOAWAY"))
                self.close()  # h2 reads nothing after a GOAWAY

    def _end(self, stream_id: int, otherwise: CallFailed) -> None:
        if stream := self._streams.pop(stream_id, None):
            stream.end(otherwise)

    def _settle(self) -> None:
        if self.retired and not self._streams:
            self.close()
        else:
            self.flush()
            self._on_change()

    def close(self) -> None:
        if not self.closed:
            super().close()
        self.connection_lost(None)  # not waited for: a dead peer holds up the TLS shutdown

    def connection_lost(self, exc: Exception | None) -> None:
        self.retired = self.closed = True
        if self.inactivity_timer:
            self.inactivity_timer.cancel()
        for stream_id in list(self._streams):
            self._end(stream_id, Unknown("no answer: connection closed"))
        self.greeted.set()
        self._on_change()


class Pool(APNsBaseConnectionPool):
    connections: list[Connection]  # type: ignore[assignment]

    def __init__(self, origin: URL, tls: ssl.SSLContext) -> None:
        super().__init__(max_connections=_CONNECTIONS)
        tls.set_alpn_protocols(["h2"])
        self.ssl_context = tls
        self._origin = origin
        self._changed = asyncio.Event()

    async def acquire(self) -> Connection:
        """Wait in turn for a connection with room. Raises OSError if one cannot be made."""
        async with self._lock:
            while True:
                self.connections = [each for each in self.connections if not each.closed]
                if free := next((each for each in self.connections if not each.is_busy), None):
                    return free
                if sum(not each.retired for each in self.connections) < self.max_connections:
                    self.connections.append(await self.create_connection())
                else:
                    self._changed.clear()
                    await self._changed.wait()

    async def create_connection(self) -> Connection:
        connection = Connection(self._changed.set)
        host, port = self._origin.raw_host or "", self._origin.port or connection.APNS_PORT
        try:
            await self.loop.create_connection(lambda: connection, host, port, ssl=self.ssl_context)
            await connection.greeted.wait()
        except BaseException:
            connection.close()
            raise
        if connection.closed:
            raise ConnectionResetError
        return connection
