# Debian 13's default Java is 21, which Spark supports.
ARG BASE=python:3.15-slim-trixie
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        default-jre-headless libnss-wrapper libopenblas0-pthread procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 spark \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYSPARK_PYTHON=/opt/venv/bin/python HOME=/tmp
WORKDIR /app

# The dependencies first, so that a change to the code reuses this layer.
COPY pyproject.toml ./
RUN mkdir pipeline_stages && touch README.md && pip install --no-cache-dir ".[test]" \
    && rm -r build ./*.egg-info

COPY --chown=spark . .
RUN pip install --no-cache-dir --no-deps --force-reinstall . && rm -r build ./*.egg-info

USER spark
ENTRYPOINT ["/app/docker/entrypoint"]
CMD ["python", "examples/flights.py"]
