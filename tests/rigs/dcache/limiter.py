"""Who gets in: RateLimitedHandlerList, then AuthenticationHandler. Each door and the frontend count on their own."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

from .server import Refusal


@dataclass
class Client:
    permits: float = 0
    seen_at: float = -math.inf
    failures: int = 0
    failed_at: float = -math.inf
    blocked_until: float = -math.inf


class Limiter:
    def __init__(self, d):
        self.d = d
        self.reset()

    def reset(self):
        self.clients = defaultdict(Client)

    def admit(self, request):
        """The user's name."""
        with self.d.lock:
            client, now = self.clients[request.server.name, request.client_address[0]], time.monotonic()
            if now < client.blocked_until:  # Rounded down, so a client that obeys it comes back too early.
                raise Refusal(429, "too many failed logins", {"Retry-After": int(client.blocked_until - now)})
            if rate := self.d.requests_per_s:
                # Guava's bucket starts empty, lends one permit and saves a second's worth. 10 s of silence drop it.
                idle_s, client.seen_at = now - client.seen_at, now
                client.permits = 0 if idle_s > 10 else min(rate, client.permits + idle_s * rate)
                if client.permits < 0:
                    raise Refusal(429, "too many requests", {"Retry-After": self.d.retry_after_s})
                client.permits -= 1
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() == "bearer" and token in self.d.tokens:
                return self.d.tokens[token]
            # Only 20 s without a 401 clear the count; a good login does not.
            client.failures = 1 if now - client.failed_at > 20 else client.failures + 1
            client.failed_at = now
            if client.failures == 3:
                client.failures, client.blocked_until = 0, now + self.d.lockout_s
            raise Refusal(401, "login failed")
