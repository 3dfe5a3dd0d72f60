FROM python:3.11-slim AS build
RUN python -m venv /opt/stepward
WORKDIR /src
COPY . .
RUN /opt/stepward/bin/pip install --no-cache-dir --constraint constraints.txt ".[stripe]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home stepward && install -d -o stepward /app
COPY --from=build /opt/stepward /opt/stepward
ENV PATH=/opt/stepward/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
# Flows are imported from here.
WORKDIR /app
CMD ["stepward", "worker"]
