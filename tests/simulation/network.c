#include "simulation/world.h"

enum { DIAL_TIMEOUT = 1000 };

struct packet {
    uint64_t due;
    struct buffer bytes; /* Empty for the end of the link. */
};

/* One end of a link. It lasts until its user has closed it. */
struct end {
    struct link link;
    struct host *host;
    unsigned far_host;
    struct end *far; /* NULL once nothing more reaches that. */
    struct list in_host;
    struct ring arriving;
    struct buffer kept;
    struct task flush;
    bool closed, is_for_bridge, is_paused, has_resumed;
};

struct dial {
    struct mesh_contact *contact; /* NULL for a bridge. */
    struct bridge_dial *bridge;
    bool is_for_streams;
    size_t called;
    uint64_t due, deadline;
};

static uint64_t arrival_time(struct world *world)
{
    return world->now + seeded_below(&world->random, world->delay_max + 1);
}

static void send_packet(struct end *end, struct buffer bytes)
{
    struct world *world = end->host->world;
    if (world->tamper)
        world->tamper(&bytes);
    world->bytes_sent += bytes.size;
    if (end->far)
        RING_PUSH(&end->far->arriving, struct packet) = (struct packet){arrival_time(world), bytes};
    else
        buffer_free(&bytes);
}

static void flush(struct task *task)
{
    struct end *end = CONTAINER_OF(task, struct end, flush);
    bool was_congested = link_congested(&end->link);
    if (end->link.output.size)
        send_packet(end, end->link.output);
    else
        buffer_free(&end->link.output);
    end->link.output = (struct buffer){0};
    end->link.flush_due = false;
    if (was_congested && end->is_for_bridge && !end->closed)
        end->link.user->drained(end->link.user);
}

static void set_reading(struct link *link, bool reading)
{
    struct end *end = CONTAINER_OF(link, struct end, link);
    end->is_paused = !reading;
    end->has_resumed = reading;
}

static void schedule_flush(struct link *link)
{
    struct end *end = CONTAINER_OF(link, struct end, link);
    loop_defer_last(&end->host->node.loop, &end->flush);
}

static void part(struct end *end, bool reset)
{
    if (reset)
        send_packet(end, (struct buffer){0});
    if (end->far)
        end->far->far = NULL;
    end->far = NULL;
}

static void close_link(struct link *link)
{
    struct end *end = CONTAINER_OF(link, struct end, link);
    end->closed = true;
    task_cancel(&end->flush);
    flush(&end->flush);
    part(end, true);
}

static void free_end(struct end *end)
{
    for (size_t i = 0; i < end->arriving.count; i++)
        buffer_free(&RING_AT(&end->arriving, struct packet, i).bytes);
    ring_free(&end->arriving);
    buffer_free(&end->kept);
    list_remove(&end->in_host);
    free(end);
}

static struct end *create_end(struct host *host, const struct host *far_host)
{
    static const struct link_ops ops = {.flush = schedule_flush, .set_reading = set_reading, .close = close_link};
    struct end *end = xmalloc(sizeof *end);
    *end = (struct end){
        .link = {.ops = &ops, .peer.v4.sin_family = AF_INET, .local.v4.sin_family = AF_INET},
        .host = host,
        .far_host = far_host->number,
        .arriving = RING_OF(struct packet),
        .flush.run = flush,
    };
    list_add(&host->ends, &end->in_host);
    return end;
}

/* A fuzzed peer can name any address. */
static void begin_dial(struct host *host, struct dial dial, const char *address)
{
    dial.called = (size_t)(address[strlen("host")] - '0');
    dial.due = arrival_time(host->world);
    dial.deadline = host->world->now + DIAL_TIMEOUT;
    host->dials.item_size = sizeof(struct dial);
    RING_PUSH(&host->dials, struct dial) = dial;
}

void network_dial(struct mesh_dialer *dialer, struct mesh_contact *contact)
{
    begin_dial(CONTAINER_OF(dialer, struct host, dialer), (struct dial){.contact = contact}, contact->address);
}

void network_dial_for_bridge(struct bridge_host *bridge_host, struct bridge_dial *dial, const struct uri *uri)
{
    dial->state = bridge_host;
    begin_dial(CONTAINER_OF(bridge_host, struct host, bridge_host),
               (struct dial){.bridge = dial, .is_for_streams = uri->protocol == URI_STREAM},
               (const char *)uri->host.data);
}

void network_cancel_dial(struct bridge_host *bridge_host, struct bridge_dial *dial)
{
    struct ring *dials = &CONTAINER_OF(bridge_host, struct host, bridge_host)->dials;
    for (size_t i = dials->count; i-- > 0;)
        if (RING_AT(dials, struct dial, i).bridge == dial)
            ring_remove(dials, i, 1);
    dial->state = NULL;
}

static void report_dial(struct host *host, const struct dial *dial, struct link *link, bool is_refused)
{
    if (dial->bridge) {
        dial->bridge->state = NULL;
        dial->bridge->done(dial->bridge, link, is_refused ? "refused" : "silent");
    } else if (is_refused) {
        mesh_dial_refused(&host->node.broker->cluster.mesh, dial->contact);
    } else {
        mesh_dialed(&host->node.broker->cluster.mesh, dial->contact, link);
    }
}

/* Returns false if it has yet to end. */
static bool finish_dial(struct host *host, const struct dial *dial)
{
    struct world *world = host->world;
    if (dial->called >= world->host_count) {
        report_dial(host, dial, NULL, false);
        return true;
    }
    struct host *called = &world->hosts[dial->called];
    bool silent =
        world->cut[host->number][called->number] || world->cut[called->number][host->number] || called->paused;
    if (dial->due > world->now || (silent && dial->deadline > world->now))
        return false;
    if (silent || !(dial->bridge ? host_is_ready(called) : host_is_up(called))) {
        report_dial(host, dial, NULL, !silent && (called->was_killed || host_is_up(called)));
        return true;
    }
    struct end *near = create_end(host, called), *far = create_end(called, host);
    near->far = far;
    far->far = near;
    near->is_for_bridge = far->is_for_bridge = dial->bridge != NULL;
    far->link.peer.v4.sin_addr.s_addr = dial->bridge ? htonl(INADDR_LOOPBACK) : 0;
    if (dial->is_for_streams)
        stream_server_accept(&called->streams, &far->link);
    else if (dial->bridge)
        amqp_server_accept(&called->amqp, &far->link);
    else
        mesh_accept(&called->node.broker->cluster.mesh, &far->link);
    report_dial(host, dial, &near->link, false);
    return true;
}

static uint64_t deliver_to(struct end *end)
{
    struct world *world = end->host->world;
    if (end->has_resumed && !end->closed && end->kept.size) {
        end->has_resumed = false;
        buffer_consume(&end->kept, end->link.user->receive(end->link.user, buffer_bytes(&end->kept)));
    }
    for (struct packet *first; !end->closed && !end->is_paused && !world->cut[end->far_host][end->host->number] &&
                               (first = ring_first(&end->arriving));) {
        if (first->due > world->now)
            return first->due;
        struct packet packet = *first;
        ring_pop(&end->arriving);
        if (packet.bytes.size == 0) {
            end->link.user->ended(end->link.user, "reset");
            continue;
        }
        buffer_add(&end->kept, buffer_bytes(&packet.bytes));
        buffer_free(&packet.bytes);
        buffer_consume(&end->kept, end->link.user->receive(end->link.user, buffer_bytes(&end->kept)));
    }
    return UINT64_MAX;
}

uint64_t network_deliver(struct host *host)
{
    uint64_t next = UINT64_MAX;
    for (size_t i = host->dials.count; i > 0; i--) {
        struct dial dial = RING_AT(&host->dials, struct dial, i - 1);
        if (finish_dial(host, &dial))
            ring_remove(&host->dials, i - 1, 1);
        else
            next = MIN(next, dial.due > host->world->now ? dial.due : dial.deadline);
    }
    LIST_EACH (end, &host->ends, struct end, in_host) {
        uint64_t due = deliver_to(end);
        next = MIN(next, due);
        if (end->closed)
            free_end(end);
    }
    return next;
}

void network_sever(struct host *host, bool reset)
{
    ring_free(&host->dials);
    LIST_EACH (end, &host->ends, struct end, in_host) {
        part(end, reset);
        if (end->closed)
            free_end(end);
    }
}

void host_reset_links(struct host *host)
{
    LIST_EACH (end, &host->ends, struct end, in_host) {
        if (end->closed || !end->far)
            continue;
        send_packet(end->far, (struct buffer){0});
        part(end, true);
    }
}
