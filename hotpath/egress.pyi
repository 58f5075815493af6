from collections.abc import Mapping

def encode_request(
    method: str, host: str, base_path: str, path: str, headers: Mapping[str, str], body: bytes
) -> bytes: ...
