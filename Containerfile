# Any image with Python 3.11 or later will do as the base.
ARG BASE_IMAGE=registry.access.redhat.com/ubi9/python-312-minimal:latest

FROM ${BASE_IMAGE} AS build
USER 0
WORKDIR /build
COPY Containerfile pyproject.toml constraints.txt README.md LICENSE ./
COPY manifests manifests
COPY gpu_autoscale gpu_autoscale
# pip compiles the bytecode now, because the root will be read-only.
RUN python3 -m venv /opt/gpu-autoscale \
    && /opt/gpu-autoscale/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/gpu-autoscale/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="gpu-autoscale" \
      org.opencontainers.image.description="A GPU autoscaler and advisor for OpenShift" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/gpu-autoscale /opt/gpu-autoscale
COPY LICENSE /licenses/LICENSE
ENV PATH=/opt/gpu-autoscale/bin:$PATH PYTHONUNBUFFERED=1
# It writes no file and needs no entry in /etc/passwd, so any other UID works as well.
USER 1001
EXPOSE 8080
ENTRYPOINT ["gpu-autoscale"]
CMD ["run"]
