# cp .env.example .env, fill it in, then: docker compose up --build --scale worker=2
name: stepward

x-servers: &servers
  STEPWARD_DATABASE_URL: postgresql://stepward:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/stepward
  STEPWARD_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-stepward: &stepward
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-probe: &probe
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    # Each Stepward process opens up to ten connections, and the default of 100 would stop at eight workers.
    command: [postgres, -c, max_connections=400]
    shm_size: 256mb
    environment:
      POSTGRES_USER: stepward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *probe
      # Over TCP: while the image sets the database up, it answers on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, stepward]
      interval: 3s

  # It holds only wake-ups, which workers publish again, so it stores nothing.
  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, -e, ping]
      interval: 3s

  migrate:
    <<: *stepward
    command: [stepward, migrate]
    restart: "no"
    environment: *servers
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *stepward
    command: [stepward, worker]
    # Only workers get the Gemini key and your tools' secrets.
    env_file: .env
    environment:
      <<: *servers
      STEPWARD_APP: ${STEPWARD_APP:-stepward.examples.billing}
    # Longer than STEPWARD_SHUTDOWN_GRACE.
    stop_grace_period: 30s
    healthcheck:
      <<: *probe
      test: [CMD, stepward, doctor, --worker]
      interval: 30s

  serve:
    <<: *stepward
    command: [stepward, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *servers
      STEPWARD_BROKER_PREFIX: ${STEPWARD_BROKER_PREFIX:-}
      STEPWARD_FLOWER_URL: ${STEPWARD_FLOWER_URL:-http://127.0.0.1:5555}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  flower:
    <<: *stepward
    command: [stepward, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      STEPWARD_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      STEPWARD_BROKER_PREFIX: ${STEPWARD_BROKER_PREFIX:-}
      STEPWARD_FLOWER_LOGIN: ${STEPWARD_FLOWER_LOGIN:?set it in .env}
    ports:
      - 127.0.0.1:5555:5555
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  database:
