# The image for `cluster.launcher = "kubernetes"`. Build it from the source that you launch with:
#   docker build --tag REGISTRY/pdtrain:TAG .
# Add `--build-arg EXTRAS=s3,torch` for a torch model.
FROM python:3.12-slim

ARG EXTRAS=s3
COPY pyproject.toml README.md /src/
COPY pdtrain /src/pdtrain
RUN pip install --no-cache-dir "/src[${EXTRAS}]" && rm -rf /src

# Pods run as whoever launched the job, a user who has no home here.
ENV HOME=/tmp
USER 65534:65534
CMD ["pdtrain", "--help"]
