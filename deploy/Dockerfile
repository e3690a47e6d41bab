# From the repository's root: docker build -f deploy/Dockerfile -t moorage:0.1.0 .

FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY cli cli
COPY core core
COPY proto proto
COPY shim shim
RUN python -m venv /opt/moorage
RUN /opt/moorage/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH
USER 65532:65532
ENTRYPOINT ["moorage"]
