FROM python:3.11-slim AS build
# Such as [faust].
ARG EXTRAS=""
WORKDIR /source
COPY . .
# As constraints, the pins choose versions and add no package, so the development tools stay out.
RUN python -m venv /opt/postbell \
    && /opt/postbell/bin/pip install --no-cache-dir --constraint requirements.txt ".${EXTRAS}"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home postbell
COPY --from=build /opt/postbell /opt/postbell
ENV PATH=/opt/postbell/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /project
ENTRYPOINT ["postbell"]
CMD ["--help"]
