# cython: language_level=3, boundscheck=False, auto_pickle=False
"""Reads HTTP/1 requests from a connection's bytes, one request at a time. It does no I/O.

llhttp judges every byte, and says where a head and a message end. It does not say at which offset, and a callback
for each header would cost more than all the rest. So it is fed pieces that stop where an end is expected: after a
blank line, after Content-Length bytes, or after each line of a chunked body. If it does not report the end just
there, the request is refused. A head that it has accepted is kept as bytes, in which headers are found on demand.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcmp

from urllib.parse import parse_qsl, unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

cdef enum:
    CRLF_BYTES = 2
    VERSION_BYTES = 9  # " HTTP/1.1"
    LINE_SLACK_BYTES = 32  # a line's method, version and punctuation, which do not count towards its limit

# The headers that RFC 9110 allows once only. Each has a bit in a mask of those seen.
cdef enum:
    HOST, CONTENT_LENGTH, TRANSFER_ENCODING
cdef tuple SINGLETONS = (
    b"host", b"content-length", b"transfer-encoding", b"content-type", b"user-agent",
    b"content-location", b"content-range", b"etag", b"max-forwards", b"server",
)

cdef struct Field:
    const char* name
    Py_ssize_t name_size
    const char* value
    Py_ssize_t value_size


@cython.final
@cython.no_gc
cdef class Headers:
    """Names are matched in any case, and of two headers with one name the first is found."""

    cdef bytes head
    cdef const char* first  # these two point into `head`
    cdef const char* end
    cdef uint64_t name_sizes  # a bit for each size of name present, so that most misses need no search

    def get(self, str name not None, default=None):
        cdef Field field
        return text(field.value, field.value_size) if self.find(name, &field) else default

    def __getitem__(self, str name not None):
        value = self.get(name)
        if value is None:
            raise KeyError(name)
        return value

    def __contains__(self, str name not None):
        cdef Field field
        return self.find(name, &field)

    def items(self):
        cdef Field field
        cdef const char* line = self.first
        pairs = []
        while line < self.end:
            line = read_field(line, self.end, &field)
            pairs.append((text(field.name, field.name_size), text(field.value, field.value_size)))
        return pairs

    cdef bint find(self, str name, Field* field) except -1:
        cdef Py_ssize_t size
        cdef const char* wanted = PyUnicode_AsUTF8AndSize(name, &size)
        cdef const char* line = self.first
        if not self.name_sizes & size_bit(size):
            return False
        while self.end - line > size:
            if line[size] == c':' and same_letters(line, wanted, size):
                read_field(line, self.end, field)
                return field.name_size == size
            line = after_line(line, self.end)
        return False


@cython.final
@cython.no_gc
cdef class Body:
    """As much of a body as has arrived."""

    cdef bytes first_part
    cdef bytearray parts  # only for a body that comes in several
    cdef bint complete
    cdef readonly Py_ssize_t total_bytes

    def is_eof(self):
        return self.complete

    def read_nowait(self):
        """Takes what has arrived since the last call."""
        taken = bytes(self.parts) if self.parts is not None else self.first_part or b""
        self.first_part = self.parts = None
        return taken

    cdef int add(self, bytes part) except -1:
        self.total_bytes += PyBytes_GET_SIZE(part)
        if self.parts is not None:
            self.parts += part
        elif self.first_part is None:
            self.first_part = part
        else:
            self.parts = bytearray(self.first_part + part)
            self.first_part = None
        return 0


@cython.final
cdef class ParsedRequest:
    """Has the names of aiohttp's request, so that one handler serves both."""

    cdef readonly str method, raw_path, path
    cdef readonly Headers headers
    cdef readonly Body content
    cdef readonly object content_length, connection
    cdef readonly tuple version
    cdef readonly bint keep_alive

    @property
    def query_string(self):
        return self.raw_path.partition("?")[2]

    @property
    def query(self):
        return dict(reversed(parse_qsl(self.query_string, keep_blank_values=True)))

    @property
    def transport(self):
        return self.connection.open_transport()


@cython.final
cdef class RequestReader:
    cdef readonly ParsedRequest request  # from the end of its head until `next_request`
    cdef readonly bint failed  # for good: nothing more is read
    cdef object connection, parser, parse
    cdef Py_ssize_t max_line_bytes, max_headers
    cdef bytes data
    cdef Py_ssize_t at  # in `data`
    cdef bytearray partial_head
    cdef Py_ssize_t line_bytes, lines  # so far, in a head or between the data of two chunks
    cdef uint64_t body_bytes_left
    cdef bint chunked
    cdef bint head_ended, message_ended, keep_alive  # as llhttp reports them
    cdef Body body

    def __init__(self, connection, Py_ssize_t max_line_bytes, Py_ssize_t max_headers):
        self.connection = connection
        self.max_line_bytes = max_line_bytes
        self.max_headers = max_headers
        self.data = b""
        self.new_parser()

    @property
    def in_head(self):
        return self.partial_head is not None

    @property
    def unread_bytes(self):
        """What came after the end of `request`."""
        return PyBytes_GET_SIZE(self.data) - self.at

    def feed(self, bytes data not None):
        """Reads no further than the end of one request. Returns whether that request has yet to end."""
        if not self.failed:
            self.data = self.data[self.at :] + data if self.data else data
            self.at = 0
            self.read()
        return not self.message_ended

    def next_request(self):
        """Forgets the request, which must have ended, and reads on."""
        if not self.message_ended:
            raise RuntimeError("The request has not ended.")
        self.request = self.body = None
        self.head_ended = self.message_ended = False
        self.read()

    def close(self):
        """Drops all that is held, and the references that would otherwise wait for the garbage collector."""
        self.failed = True
        self.request = self.body = self.partial_head = self.connection = self.parser = self.parse = None
        self.data, self.at = b"", 0

    cdef int new_parser(self) except -1:
        self.parser = HttpRequestParser(self)
        self.parse = self.parser.feed_data
        self.head_ended = self.message_ended = False
        return 0

    cdef int read(self) except -1:
        cdef bint valid = not self.failed
        try:
            while valid and self.at < PyBytes_GET_SIZE(self.data) and not self.message_ended:
                if self.request is None:
                    valid = self.read_head()
                else:
                    valid = self.read_chunk_line() if self.chunked else self.read_sized_body()
        except (HttpParserError, HttpParserUpgrade):  # not kept, so that nothing can quote the bytes
            valid = False
        if not valid:
            self.failed = True
            self.message_ended = False
            self.partial_head = None
        elif self.message_ended:
            self.body.complete = True
        if not valid or self.at == PyBytes_GET_SIZE(self.data):
            self.data, self.at = b"", 0
        return 0

    cdef bytes take(self, Py_ssize_t size):
        self.at += size
        if size == PyBytes_GET_SIZE(self.data):
            return self.data
        return PyBytes_FromStringAndSize(PyBytes_AS_STRING(self.data) + self.at - size, size)

    cdef bint read_head(self) except -1:
        cdef const char* start = PyBytes_AS_STRING(self.data) + self.at
        cdef const char* end = PyBytes_AS_STRING(self.data) + PyBytes_GET_SIZE(self.data)
        cdef const char* line = start
        cdef const char* following
        cdef bint blank = False
        if self.partial_head is None:
            if start[0] == c'\r' or start[0] == c'\n':  # some clients end a body with a spare line
                self.at += 1
                return True
            self.line_bytes = self.lines = 0
        while line < end and not blank:
            following = after_line(line, end)
            blank = following[-1] == c'\n' and self.line_bytes + (following - line) <= CRLF_BYTES
            if not self.count_line(following - line, following[-1] == c'\n'):
                return False
            line = following
        head = self.take(line - start)
        cdef bint upgrade = False
        try:
            self.parse(head)
        except HttpParserUpgrade:
            upgrade = True
        if self.head_ended != blank:
            return False
        if self.partial_head is not None:
            self.partial_head += head
            if blank:
                head, self.partial_head = bytes(self.partial_head), None
        elif not blank:
            self.partial_head = bytearray(head)
        if not blank:
            return True
        if upgrade:
            # No upgrade is offered, but httptools would skip this request's body and read it as the next request.
            self.new_parser()
            self.parse(b"\r\n".join([each for each in head.split(b"\r\n") if each[:8].lower() != b"upgrade:"]))
        return self.head_ended and self.accept(head)

    cdef inline bint count_line(self, Py_ssize_t size, bint ended) noexcept:
        """Returns whether the limits still hold."""
        self.line_bytes += size
        if self.line_bytes > self.max_line_bytes + LINE_SLACK_BYTES:
            return False
        if ended:
            self.line_bytes = 0
            self.lines += 1
        return self.lines <= self.max_headers + 2  # with the first line and the blank one

    cdef bint accept(self, bytes head) except -1:
        """Makes the request, from a whole head that llhttp has passed."""
        cdef const char* start = PyBytes_AS_STRING(head)
        cdef ParsedRequest request = ParsedRequest.__new__(ParsedRequest)
        cdef Headers headers = Headers.__new__(Headers)
        headers.head = head
        headers.end = start + PyBytes_GET_SIZE(head) - CRLF_BYTES
        headers.first = after_line(start, headers.end)
        request.headers = headers
        if not self.read_request_line(request, start, headers.first - CRLF_BYTES) or not self.check_headers(request):
            return False
        if self.message_ended == (self.chunked or self.body_bytes_left > 0):
            return False
        # RFC 9112 distrusts whatever follows a chunked body in HTTP/1.0.
        request.keep_alive = self.keep_alive and not (self.chunked and request.version[1] == 0)
        request.connection = self.connection
        request.content = self.body = Body.__new__(Body)
        self.request = request
        self.line_bytes = self.lines = 0
        return True

    cdef bint read_request_line(self, ParsedRequest request, const char* start, const char* end) except -1:
        if end - start <= VERSION_BYTES or memcmp(end - VERSION_BYTES, b" HTTP/1.", VERSION_BYTES - 1):
            return False
        request.version = (1, 0) if end[-1] == c'0' else (1, 1)
        end -= VERSION_BYTES
        cdef const char* target = <const char*>memchr(start, c' ', end - start)
        if target == NULL:
            return False
        request.method = "POST" if memcmp(start, b"POST ", 5) == 0 else text(start, target - start)
        target += 1
        if not 0 < end - target <= self.max_line_bytes or memchr(target, c' ', end - target) != NULL:
            return False
        request.raw_path = text(target, end - target)
        cdef const char* stop = target
        while stop < end and stop[0] != c'?' and stop[0] != c'#' and stop[0] != c'%':
            stop += 1
        if target[0] != c'/' or (stop < end and stop[0] == c'%'):
            request.path = decoded_path(request.method, request.raw_path)
        else:
            request.path = request.raw_path if stop == end else text(target, stop - target)
        return request.path is not None

    cdef bint check_headers(self, ParsedRequest request) except -1:
        cdef Headers headers = request.headers
        cdef const char* line = headers.first
        cdef Field field
        cdef int singleton, seen = 0
        cdef Py_ssize_t at
        self.body_bytes_left = 0
        while line < headers.end:
            if is_space(line[0]):  # a folded line
                return False
            line = read_field(line, headers.end, &field)
            if field.name_size + field.value_size > self.max_line_bytes:
                return False
            headers.name_sizes |= size_bit(field.name_size)
            singleton = singleton_of(&field)
            if singleton < 0:
                continue
            if seen & (1 << singleton):
                return False
            seen |= 1 << singleton
            if singleton == CONTENT_LENGTH:
                for at in range(field.value_size):
                    self.body_bytes_left = self.body_bytes_left * 10 + <uint64_t>(field.value[at] - c'0')
                request.content_length = self.body_bytes_left
            elif singleton == TRANSFER_ENCODING:
                if field.value_size != 7 or not same_letters(field.value, b"chunked", 7):
                    return False
        self.chunked = seen & (1 << TRANSFER_ENCODING) != 0
        return seen & (1 << HOST) != 0 or request.version[1] == 0

    cdef bint read_sized_body(self) except -1:
        cdef uint64_t size = min(self.body_bytes_left, <uint64_t>(PyBytes_GET_SIZE(self.data) - self.at))
        self.body_bytes_left -= size
        self.parse(self.take(size))
        return self.message_ended == (self.body_bytes_left == 0)

    cdef bint read_chunk_line(self) except -1:
        cdef const char* start = PyBytes_AS_STRING(self.data) + self.at
        cdef Py_ssize_t size = after_line(start, start + PyBytes_GET_SIZE(self.data) - self.at) - start
        cdef Py_ssize_t before = self.body.total_bytes
        self.parse(self.take(size))
        if self.body.total_bytes > before:
            self.line_bytes = self.lines = 0
        return self.count_line(size - (self.body.total_bytes - before), start[size - 1] == c'\n')

    # Called by llhttp:

    def on_headers_complete(self):
        self.head_ended = True
        self.keep_alive = self.parser.should_keep_alive()

    def on_body(self, bytes part not None):
        if self.body is None:
            raise ValueError("a body inside a head")
        self.body.add(part)

    def on_message_complete(self):
        self.message_ended = True


cdef str decoded_path(str method, str target):
    """None if the target names no path."""
    if target.startswith("/") or (method, target) == ("OPTIONS", "*"):
        return unquote(target.partition("?")[0].partition("#")[0])
    try:
        url = urlsplit(target)
    except ValueError:
        return None
    return unquote(url.path) or "/" if url.hostname else None


cdef inline const char* after_line(const char* line, const char* end) noexcept:
    cdef const char* newline = <const char*>memchr(line, c'\n', end - line)
    return end if newline == NULL else newline + 1


cdef inline const char* read_field(const char* line, const char* end, Field* field) noexcept:
    """Returns the start of the next line."""
    cdef const char* following = after_line(line, end)
    cdef const char* colon = <const char*>memchr(line, c':', following - line)
    cdef const char* value = following if colon == NULL else colon + 1
    end = following
    while value < end and is_space(end[-1]):
        end -= 1
    while value < end and is_space(value[0]):
        value += 1
    field[0] = Field(line, 0 if colon == NULL else colon - line, value, end - value)
    return following


cdef inline int singleton_of(Field* field) except -2:
    cdef int number
    for number in range(len(SINGLETONS)):
        if PyBytes_GET_SIZE(SINGLETONS[number]) == field.name_size:
            if same_letters(field.name, PyBytes_AS_STRING(SINGLETONS[number]), field.name_size):
                return number
    return -1


cdef inline bint same_letters(const char* one, const char* other, Py_ssize_t size) noexcept:
    cdef Py_ssize_t at
    for at in range(size):
        if one[at] != other[at] and lower(one[at]) != lower(other[at]):
            return False
    return True


cdef inline char lower(char letter) noexcept:
    return letter | 0x20 if c'A' <= letter <= c'Z' else letter


cdef inline bint is_space(char letter) noexcept:
    return letter == c' ' or letter == c'\t' or letter == c'\r' or letter == c'\n'


cdef inline uint64_t size_bit(Py_ssize_t size) noexcept:
    return <uint64_t>1 << (size & 63)


cdef inline str text(const char* start, Py_ssize_t size):
    return PyUnicode_DecodeUTF8(start, size, "surrogateescape")
