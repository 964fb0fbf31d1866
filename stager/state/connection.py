"""Reaching Redis, for Stager itself and for Celery, from one setting."""

from contextlib import suppress
from urllib.parse import parse_qs, urlsplit, urlunsplit

import redis
import redis.asyncio
from celery import Celery
from kombu.exceptions import OperationalError
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import NoBackoff
from redis.retry import Retry

PREFIX = "stager:"
TIMEOUT_S = 5
RedisError = redis.RedisError


# redis-py would repeat a command ten times, even one that was applied. Callers retry what is safe to.
def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_timeout=TIMEOUT_S, retry=Retry(NoBackoff(), 0), max_connections=1024)


def connect_async(url: str) -> redis.asyncio.Redis:
    client: redis.asyncio.Redis = redis.asyncio.Redis.from_url(
        url, socket_timeout=TIMEOUT_S, retry=AsyncRetry(NoBackoff(), 0), max_connections=1024
    )
    return client


def _broker_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme == "unix":
        database = parse_qs(parts.query).get("db", ["0"])[0]
        return f"redis+socket://{parts.netloc}{parts.path}?virtual_host={database}"
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        # Left alone, Celery would not verify the server's certificate; redis-py does.
        return urlunsplit(parts._replace(query="&".join(filter(None, (parts.query, "ssl_cert_reqs=required")))))
    return url


def celery_app(url: str) -> Celery:
    """A message is only a wake-up. Leases, not acknowledgements, recover lost work."""
    app = Celery("stager", broker=_broker_url(url), set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={"global_keyprefix": PREFIX, "socket_timeout": TIMEOUT_S},
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        # The service sends a worker no more than it has slots for.
        worker_prefetch_multiplier=0,
    )
    return app


def load_modules(url: str) -> None:
    """Import what Celery would import on first use: Python may be out of reach once root is given up."""
    with suppress(OperationalError, RedisError), celery_app(url) as app:
        app.send_task("stager.nothing", queue="warm-up")
        with app.connection_for_write() as connection:
            connection.default_channel.queue_purge("warm-up")
