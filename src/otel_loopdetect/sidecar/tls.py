"""One side's certificate files, in the forms that aiohttp and gRPC take."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from otel_loopdetect.core.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Tls:
    authority: str | None  # what the other side's certificate must be signed by
    key: str | None
    certificate: str | None

    def check(self, authority_flag: str, key_flag: str, certificate_flag: str) -> None:
        if (self.key is None) != (self.certificate is None):
            raise ConfigError(f"{certificate_flag} and {key_flag} go together: give both")
        for flag, path in (
            (certificate_flag, self.certificate),
            (key_flag, self.key),
            (authority_flag, self.authority),
        ):
            try:
                _read(path)
            except OSError as error:
                raise ConfigError(f"{flag}: cannot read {path}: {error.strerror}") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            self._present(context)
        except ssl.SSLError:
            raise ConfigError(
                f"{certificate_flag} and {key_flag}: {self.certificate} and {self.key} are not "
                "a PEM certificate and its unencrypted key"
            ) from None
        try:
            if self.authority is not None:
                context.load_verify_locations(self.authority)
        except ssl.SSLError:
            raise ConfigError(f"{authority_flag}: {self.authority} is not in PEM form") from None

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.authority is not None:
            context.load_verify_locations(self.authority)
            context.verify_mode = ssl.CERT_REQUIRED
        return self._present(context)

    def client_context(self) -> ssl.SSLContext:
        return self._present(ssl.create_default_context(cafile=self.authority))

    def pem(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        return _read(self.authority), _read(self.key), _read(self.certificate)

    def _present(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if self.certificate is not None:
            # With no password given, OpenSSL would stop and ask the terminal for one.
            context.load_cert_chain(self.certificate, self.key, password="")
        return context


def _read(path: str | None) -> bytes | None:
    return None if path is None else Path(path).read_bytes()
