#include "core/net/pipe.h"

struct pipe_end {
    struct link link;
    struct pipe *pipe;
    struct buffer input; /* What the user has been offered, and has not consumed. */
    bool is_reading, is_closed, has_ended, has_news;
};

struct pipe {
    struct loop *loop;
    struct pipe_end ends[2];
    struct task move;
};

static struct pipe_end *end_of(struct link *link)
{
    return CONTAINER_OF(link, struct pipe_end, link);
}

/* In the next turn, or else two users that answer each other would keep the loop from the sockets. */
static void schedule(struct link *link)
{
    loop_yield(end_of(link)->pipe->loop, &end_of(link)->pipe->move);
}

static void set_reading(struct link *link, bool reading)
{
    end_of(link)->is_reading = reading;
    end_of(link)->has_news = true;
    schedule(link);
}

static void close_end(struct link *link)
{
    end_of(link)->is_closed = true;
    schedule(link);
}

static void take_output(struct pipe_end *from, struct pipe_end *to)
{
    size_t size = from->link.output.size;
    bool was_congested = link_congested(&from->link);
    if (to->input.size) {
        buffer_add(&to->input, buffer_bytes(&from->link.output));
        from->link.output.size = 0;
    } else {
        struct buffer empty = to->input;
        to->input = from->link.output;
        from->link.output = empty;
    }
    to->has_news = true;
    to->link.bytes_received += size;
    from->link.bytes_sent += size;
    if (!from->is_closed && from->link.user->sent)
        from->link.user->sent(from->link.user, size);
    if (!from->is_closed && was_congested)
        from->link.user->drained(from->link.user);
}

static void deliver(struct pipe_end *from, struct pipe_end *to)
{
    from->link.flush_due = false;
    if (to->is_closed)
        from->link.output.size = 0;
    if (to->is_closed || !to->is_reading)
        return;
    /* What the user left because it had stopped reading comes first, so that its input stays bounded. */
    if (to->has_news && to->input.size)
        schedule(&to->link);
    else if (from->link.output.size)
        take_output(from, to);
    if (to->has_news && to->input.size) {
        to->has_news = false;
        buffer_consume(&to->input, to->link.user->receive(to->link.user, buffer_bytes(&to->input)));
    }
    if (to->input.size == 0 && to->input.capacity > 4 * (size_t)LINK_OUTPUT_HIGH)
        buffer_free(&to->input);
    if (from->is_closed && from->link.output.size == 0 && to->is_reading && !to->is_closed && !to->has_ended) {
        to->has_ended = true;
        to->link.user->ended(to->link.user, "the other end has closed the connection");
    }
}

static void move(struct task *task)
{
    struct pipe *pipe = CONTAINER_OF(task, struct pipe, move);
    deliver(&pipe->ends[0], &pipe->ends[1]);
    deliver(&pipe->ends[1], &pipe->ends[0]);
    if (!pipe->ends[0].is_closed || !pipe->ends[1].is_closed)
        return;
    task_cancel(task);
    for (size_t i = 0; i < LENGTH(pipe->ends); i++) {
        buffer_free(&pipe->ends[i].input);
        buffer_free(&pipe->ends[i].link.output);
    }
    free(pipe);
}

void pipe_open(struct loop *loop, uint16_t number, struct link **client, struct link **server)
{
    static const struct link_ops ops = {.flush = schedule, .set_reading = set_reading, .close = close_end};
    struct address here = {.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}}, named = here;
    named.v4.sin_port = htons(number);
    struct pipe *pipe = xmalloc(sizeof *pipe);
    *pipe = (struct pipe){.loop = loop, .move.run = move};
    pipe->ends[0] = (struct pipe_end){{&ops, .peer = here, .local = named}, pipe, .is_reading = true};
    pipe->ends[1] = (struct pipe_end){{&ops, .peer = named, .local = here}, pipe, .is_reading = true};
    *client = &pipe->ends[0].link;
    *server = &pipe->ends[1].link;
}
