FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml setup.py README.md constraints.txt ./
COPY hotpath hotpath
COPY adapters adapters
COPY cde_proxy cde_proxy
COPY gateway gateway
RUN python -m venv /opt/tillgate && /opt/tillgate/bin/pip install --no-cache-dir --constraint constraints.txt ".[kafka,sftp]"

# No compiler and no source. Live mode also needs your HSM's PKCS#11 library, so build your image from this one.
FROM python:3.11-slim-bookworm
# GnuPG decrypts the file that `cards import` reads.
RUN apt-get update && apt-get install --yes --no-install-recommends gpg gpg-agent && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/tillgate --shell /usr/sbin/nologin tillgate
COPY --from=build /opt/tillgate /opt/tillgate
ENV PATH=/opt/tillgate/bin:$PATH TILLGATE_CONFIG=/etc/tillgate/settings
USER 10001:10001
WORKDIR /var/lib/tillgate
ENTRYPOINT ["tillgate"]
CMD ["--help"]
