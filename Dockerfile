FROM python:3.15-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends mosquitto \
    && rm -rf /var/lib/apt/lists

WORKDIR /app
COPY . .
RUN pip install --no-cache-dir . \
    && useradd --uid 1000 --create-home hubbub \
    && install -d -o hubbub -m 700 /state/operator /state/mosquitto /state/redis /state/kafka \
        /state/history /cache

USER hubbub
ENV NUMBA_CACHE_DIR=/cache
CMD ["hubbub", "--help"]
