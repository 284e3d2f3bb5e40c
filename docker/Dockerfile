# Build from the repository's root: docker build --file docker/Dockerfile --tag quadlens .
FROM python:slim

# cpu, or a CUDA build such as cu128, which adds several gigabytes.
ARG TORCH=cpu
ENV UV_PYTHON_INSTALL_DIR=/opt/python VIRTUAL_ENV=/opt/quadlens PATH=/opt/quadlens/bin:$PATH
RUN --mount=type=bind,target=/source --mount=type=cache,target=/root/.cache \
    pip install uv \
    && uv venv --python "$(cat /source/.python-version)" "$VIRTUAL_ENV" \
    && uv pip install --compile-bytecode --link-mode copy --torch-backend "$TORCH" /source

# With the id of the pictures' owner, it can read them whatever their permissions.
ARG USER_ID=1000
RUN useradd --non-unique --uid "$USER_ID" --create-home --home-dir /data quadlens
USER quadlens
WORKDIR /data
ENV HOME=/data QUADLENS_HOME=/data/quadlens HF_HOME=/data/models

EXPOSE 9280
ENTRYPOINT ["quadlens"]
CMD ["serve", "--host", "0.0.0.0"]
