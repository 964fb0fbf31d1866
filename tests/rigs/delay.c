/* A TCP proxy that adds a round trip's delay, on the listening socket that is its standard input.
 *
 *   cc -O2 delay.c -o delay
 *   ./delay PORT ROUND_TRIP_MS
 *
 * Bytes, ends of stream and resets take half a round trip each way, and a new connection first waits a whole
 * one, as for TCP's handshake. There is no loss and no slow start. Bytes wait in pipes and are never copied.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW = 16 << 20, PIPE_SIZE = 1 << 20, MOST_PIPES = 64, SECOND = 1000000000 };
enum kind { SYN, SYN_ACK, BYTES, END, RESET, FORGET };

/* A larger pipe than PIPE_SIZE needs CAP_SYS_RESOURCE, so a flow borrows as many as it needs. */
static struct pipe {
    struct pipe *next;
    int ends[2];
    size_t held;
} *spare;

/* One direction of a connection. Of the bytes `held` in its pipes, `due` have waited long enough. */
struct flow {
    struct flow *back;
    struct pipe *oldest, *newest;
    int from, pipes;
    size_t held, due;
    bool read_all, ending, resetting, done;
};

/* Everything waits equally long, so one queue is always in order of time. */
static struct timer {
    struct timer *next;
    struct flow *flow;
    enum kind kind;
    size_t size;
    int64_t at_ns;
} *first, *last;

static struct sockaddr_in server = {.sin_family = AF_INET};
static int64_t one_way_ns;
static int poller;

/* A proxy that limped on would spoil a measurement unnoticed. */
static int must(int result, const char *what) {
    if (result < 0) err(1, "%s", what);
    return result;
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) err(1, "calloc");
    return memory;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

static void later(struct flow *flow, enum kind kind, size_t size) {
    struct timer *timer = allocate(sizeof *timer);
    *timer = (struct timer){NULL, flow, kind, size, now_ns() + one_way_ns};
    *(first ? &last->next : &first) = timer;
    last = timer;
}

static void watch(int fd, uint32_t events, void *tag) {
    must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {tag}}), "epoll_ctl");
}

static struct pipe *spare_pipe(void) {
    if (!spare) {
        spare = allocate(sizeof *spare);
        must(pipe2(spare->ends, O_NONBLOCK), "pipe");
        must(fcntl(spare->ends[0], F_SETPIPE_SZ, PIPE_SIZE), "F_SETPIPE_SZ");
    }
    return spare;
}

static void drop_oldest_pipe(struct flow *flow) {
    struct pipe *pipe = flow->oldest;
    flow->oldest = pipe->next;
    flow->pipes--;
    if (pipe->held) {
        close(pipe->ends[0]);
        close(pipe->ends[1]);
        free(pipe);
    } else {
        pipe->next = spare;
        spare = pipe;
    }
}

static void release(struct flow *flow) {
    close(flow->from);
    while (flow->pipes) drop_oldest_pipe(flow);
    later(flow, FORGET, 0); /* Last in the queue, so no timer outlives the flow. */
}

static void finish(struct flow *flow) {
    flow->done = true;
    if (!flow->back->done) return;
    release(flow);
    release(flow->back);
}

static void deliver(struct flow *flow) {
    int to = flow->back->from;
    while (flow->due) {
        ssize_t sent = splice(flow->oldest->ends[0], NULL, to, NULL, flow->due, SPLICE_F_NONBLOCK);
        if (sent < 0) {
            /* The other direction goes on: it may hold the reply that says why the peer hung up. */
            if (errno != EAGAIN) finish(flow);
            return;
        }
        flow->due -= sent;
        flow->held -= sent;
        if (!(flow->oldest->held -= sent)) drop_oldest_pipe(flow);
    }
    if (flow->resetting) {
        setsockopt(to, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        flow->back->done = true;
        finish(flow);
    } else if (flow->ending) {
        shutdown(to, SHUT_WR);
        finish(flow);
    }
}

static ssize_t fill(struct pipe *pipe, struct flow *flow) {
    ssize_t got = splice(flow->from, NULL, pipe->ends[1], NULL, WINDOW - flow->held, SPLICE_F_NONBLOCK);
    if (got > 0) pipe->held += got;
    return got;
}

static ssize_t receive(struct flow *flow) {
    if (flow->pipes) {
        /* EAGAIN means either a full pipe or an empty socket. Only a try with an empty pipe tells which. */
        ssize_t got = fill(flow->newest, flow);
        if (got >= 0 || errno != EAGAIN || flow->pipes == MOST_PIPES) return got;
    }
    struct pipe *pipe = spare_pipe();
    ssize_t got = fill(pipe, flow);
    if (got > 0) {
        spare = pipe->next;
        *(flow->pipes++ ? &flow->newest->next : &flow->oldest) = pipe;
        flow->newest = pipe;
    }
    return got;
}

/* Always reads after writing: room in the window raises no event on the socket that was waiting for it. */
static void pump(struct flow *flow) {
    if (!flow->done) deliver(flow);
    while (!flow->done && !flow->read_all && flow->held < WINDOW) {
        ssize_t got = receive(flow);
        if (got < 0 && errno == EAGAIN) return;
        if (got > 0) flow->held += got;
        flow->read_all = got <= 0;
        later(flow, got > 0 ? BYTES : got ? RESET : END, got);
    }
}

static void open_flow(struct flow *flow) {
    setsockopt(flow->from, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch(flow->from, EPOLLIN | EPOLLOUT | EPOLLET, flow);
}

static void connect_server(struct flow *up) {
    struct flow *down = up->back = allocate(sizeof *down);
    down->back = up;
    down->from = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    /* A refusal shows as an error on the first read, and reaches the client as a reset. */
    (void)connect(down->from, (struct sockaddr *)&server, sizeof server);
    open_flow(up);
    open_flow(down);
}

static void expire(struct timer *timer) {
    struct flow *flow = timer->flow;
    switch (timer->kind) {
    case SYN: later(flow, SYN_ACK, 0); return;
    case SYN_ACK: connect_server(flow); return;
    case FORGET: free(flow); return;
    case BYTES: flow->due += timer->size; break;
    case END: flow->ending = true; break;
    case RESET: flow->resetting = true; break;
    }
    pump(flow);
}

static void accept_clients(void) {
    for (int client; (client = accept4(0, NULL, NULL, SOCK_NONBLOCK)) >= 0;) {
        struct flow *up = allocate(sizeof *up);
        up->from = client;
        later(up, SYN, 0);
    }
    if (errno != EAGAIN && errno != ECONNABORTED) err(1, "accept");
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: delay PORT ROUND_TRIP_MS <LISTENING_SOCKET");
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    server.sin_port = htons(atoi(argv[1]));
    one_way_ns = atof(argv[2]) * 1e6 / 2;
    signal(SIGPIPE, SIG_IGN);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    poller = must(epoll_create1(0), "epoll_create");
    int alarm = must(timerfd_create(CLOCK_MONOTONIC, 0), "timerfd"); /* epoll's own timeout is whole milliseconds. */
    must(fcntl(0, F_SETFL, O_NONBLOCK), "standard input");
    watch(0, EPOLLIN, NULL);
    watch(alarm, EPOLLIN | EPOLLET, &alarm);
    for (int64_t alarm_ns = 0;;) {
        struct epoll_event events[256];
        int count = epoll_wait(poller, events, 256, -1);
        for (int i = 0; i < count; i++) {
            void *tag = events[i].data.ptr;
            if (!tag) {
                accept_clients();
            } else if (tag != &alarm) {
                struct flow *flow = tag;
                if (events[i].events & ~EPOLLOUT) pump(flow);
                if (flow->back->due) pump(flow->back);
            }
        }
        for (int64_t now = now_ns(); first && first->at_ns <= now;) {
            struct timer *timer = first;
            first = timer->next;
            expire(timer);
            free(timer);
        }
        if (first && first->at_ns != alarm_ns) {
            alarm_ns = first->at_ns;
            struct itimerspec when = {.it_value = {alarm_ns / SECOND, alarm_ns % SECOND}};
            must(timerfd_settime(alarm, TFD_TIMER_ABSTIME, &when, NULL), "timerfd_settime");
        }
    }
}
