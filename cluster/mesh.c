#include "cluster/mesh.h"

#include "core/base/logger.h"

#define HELLO_MAGIC BYTES("LEVERET1")

enum {
    TICK = 200,
    /* Silence is counted in ticks, so that a pause of this process is not held against the other nodes. */
    SILENT_TICKS_MAX = MESH_FAILURE_TIMEOUT / TICK,
    HELLO_TICKS_MAX = 25,
    REJECTED_BACKOFF_TICKS = 25,
    CONTACTS_MAX = 64,
    HELLO_SIZE_MAX = 4096,
    FRAME_SIZE_MAX = 1024 * 1024 * 1024,
    DEFERRED_SIZE_MAX = 64 * 1024 * 1024,
    UNSENT_SIZE_MAX = 1536 * 1024 * 1024, /* Senders hold back long before. */
    FRAME_PREFIX_SIZE = 4,
};

/* Two nodes may dial each other, and must agree on one link before using it, so the node with the lower id chooses. For
 * that node the link is up once the hello arrives; for the other, with the frame that follows the hello. */
struct mesh_link {
    struct peer peer;
    struct mesh *mesh;
    struct link *link; /* NULL once it has ended. */
    struct link_user user;
    struct list in_mesh;
    struct mesh_contact *contact; /* NULL if the other side dialed. */
    bool has_hello;
    unsigned silent_ticks;
    uint64_t received_at, trusted_from;
    struct buffer deferred;
    const char *drop_reason;
    struct task finish;
};

static struct mesh_link *mesh_link_of(struct peer *peer)
{
    return CONTAINER_OF(peer, struct mesh_link, peer);
}

static bool is_peer(const struct mesh_link *peer_link)
{
    return list_linked(&peer_link->peer.in_mesh);
}

struct peer *mesh_find(struct mesh *mesh, uint64_t node)
{
    if (node == mesh->self.node.id)
        return &mesh->self;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (peer->node.id == node)
            return peer;
    return NULL;
}

bool mesh_node_has_exited(struct mesh *mesh, uint64_t node)
{
    bool refused = false;
    for (size_t i = 0; i < mesh->contacts.count; i++) {
        const struct mesh_contact *contact = mesh_contact_at(mesh, i);
        if (contact->node == node && !contact->retired && !contact->refused)
            return false;
        refused |= contact->node == node && contact->refused;
    }
    return refused && !mesh_is_up(mesh, node);
}

static void notify_services(struct mesh *mesh, const struct peer *peer, bool up)
{
    for (size_t i = 0; i < LENGTH(mesh->services); i++)
        if (mesh->services[i])
            mesh->services[i]->changed(mesh->services[i], peer, up);
}

/* ---- Ending ---- */

/* `reason` is NULL if there is nothing to log. The link is freed later in this turn. */
static void end_link(struct mesh_link *peer_link, const char *reason)
{
    if (!peer_link->link)
        return;
    bool was_peer = is_peer(peer_link);
    if (reason && was_peer)
        logger_warning("node %s is down: %s", peer_link->peer.node.name, reason);
    else if (reason)
        logger_limited(LOGGER_WARNING, "no link to the node at %s: %s", address_format(&peer_link->link->peer).text,
                       reason);
    if (peer_link->contact)
        peer_link->contact->dialing = false;
    link_close(peer_link->link);
    peer_link->link = NULL;
    list_remove(&peer_link->peer.in_mesh);
    if (was_peer)
        notify_services(peer_link->mesh, &peer_link->peer, false);
    /* Redialing shows whether the peer's process has exited, so it happens at once. It happens only once per tick,
     * because a node that rejects this one may accept each link before closing it. */
    if (was_peer && !peer_link->mesh->redialed_this_tick) {
        peer_link->mesh->redialed_this_tick = true;
        loop_defer(peer_link->mesh->loop, &peer_link->mesh->dial);
    }
    loop_defer(peer_link->mesh->loop, &peer_link->finish);
}

static void free_link(struct mesh_link *peer_link)
{
    task_cancel(&peer_link->finish);
    list_remove(&peer_link->in_mesh);
    buffer_free(&peer_link->deferred);
    free(peer_link);
}

static void finish(struct task *task)
{
    struct mesh_link *peer_link = CONTAINER_OF(task, struct mesh_link, finish);
    end_link(peer_link, peer_link->drop_reason);
    free_link(peer_link);
}

void mesh_drop(struct mesh *mesh, uint64_t node, const char *reason)
{
    struct peer *peer = mesh_find(mesh, node);
    if (!peer || peer == &mesh->self)
        return;
    mesh_link_of(peer)->drop_reason = reason;
    loop_defer(mesh->loop, &mesh_link_of(peer)->finish);
}

void mesh_raise_version(struct mesh *mesh, enum feature_version version)
{
    mesh->feature_version = version;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (peer->version < version)
            mesh_drop(mesh, peer->node.id, "it is too old for the cluster's feature version");
}

/* ---- Sending ---- */

static struct buffer *begin_frame(struct mesh *mesh, struct buffer *out, enum mesh_service_id service)
{
    assert(!mesh->open_frame);
    mesh->open_frame = out;
    mesh->open_frame_start = buffer_begin_long(out);
    buffer_add_u8(out, (uint8_t)service);
    return out;
}

struct buffer *mesh_begin(struct mesh *mesh, uint64_t node, enum mesh_service_id service)
{
    struct peer *peer = mesh_find(mesh, node);
    if (!peer)
        return NULL;
    if (peer == &mesh->self) {
        loop_defer(mesh->loop, &mesh->read_self);
        return begin_frame(mesh, &mesh->to_self, service);
    }
    if (mesh_link_of(peer)->link->output.size > UNSENT_SIZE_MAX)
        mesh_drop(mesh, node, "it does not take what is sent to it");
    return begin_frame(mesh, link_output(mesh_link_of(peer)->link), service);
}

void mesh_end(struct mesh *mesh)
{
    buffer_end_long(mesh->open_frame, mesh->open_frame_start);
    mesh->open_frame = NULL;
}

size_t mesh_unsent(struct mesh *mesh, uint64_t node)
{
    struct peer *peer = mesh_find(mesh, node);
    return peer && peer != &mesh->self ? mesh_link_of(peer)->link->output.size : 0;
}

/* ---- Handshake ---- */

static void send_hello(struct mesh_link *peer_link)
{
    const struct node_identity *self = &peer_link->mesh->self.node;
    struct buffer *out = begin_frame(peer_link->mesh, link_output(peer_link->link), MESH_CONTROL);
    buffer_add(out, HELLO_MAGIC);
    buffer_add_u16(out, (uint16_t)peer_link->mesh->feature_version);
    buffer_add_u16(out, FEATURE_VERSION_NEWEST);
    buffer_add_u64(out, self->id);
    buffer_add_u64(out, self->boot);
    buffer_add_u64(out, self->cluster);
    buffer_add_short(out, bytes_of(self->name));
    buffer_add_short(out, bytes_of(self->address));
    mesh_end(peer_link->mesh);
}

/* A node that listens on all its addresses gives only a port, so its host is taken from the link. */
static void complete_address(struct mesh_link *peer_link, struct bytes given)
{
    char *address = peer_link->peer.node.address;
    struct address_text host = address_host(&peer_link->link->peer);
    if (!bytes_start_with(given, BYTES(":")))
        snprintf(address, MESH_TEXT_MAX + 1, "%.*s", BYTES_ARGS(given));
    else if (strchr(host.text, ':'))
        snprintf(address, MESH_TEXT_MAX + 1, "[%s]%.*s", host.text, BYTES_ARGS(given));
    else
        snprintf(address, MESH_TEXT_MAX + 1, "%s%.*s", host.text, BYTES_ARGS(given));
}

/* What follows the known fields is left for later versions. */
static bool read_hello(struct mesh_link *peer_link, struct scanner *in, struct error *err)
{
    struct node_identity *node = &peer_link->peer.node;
    bool ours = scan_u8(in) == MESH_CONTROL && bytes_equal(scan_bytes(in, HELLO_MAGIC.size), HELLO_MAGIC);
    unsigned oldest = scan_u16(in), newest = scan_u16(in);
    node->id = scan_u64(in);
    node->boot = scan_u64(in);
    node->cluster = scan_u64(in);
    struct bytes name = scan_short(in), address = scan_short(in);
    snprintf(node->name, sizeof node->name, "%.*s", BYTES_ARGS(name));
    complete_address(peer_link, address);
    if (!ours || in->failed || node->id == 0)
        return error_set(err, ERROR_BAD_FRAME, "it does not speak the cluster's protocol");
    peer_link->peer.version = MIN(newest, FEATURE_VERSION_NEWEST);
    return oldest <= FEATURE_VERSION_NEWEST ||
           error_set(err, ERROR_NOT_ALLOWED,
                     "this node is too old for the cluster of %s, whose feature version is %u; it supports up to %d",
                     node->name, oldest, FEATURE_VERSION_NEWEST);
}

static bool check_peer(struct mesh *mesh, const struct peer *peer, struct error *err)
{
    const struct node_identity *self = &mesh->self.node, *node = &peer->node;
    if (peer->version < mesh->feature_version)
        return error_set(err, ERROR_NOT_ALLOWED,
                         "%s is too old for this cluster, whose feature version is %u; it supports up to %u",
                         node->name, mesh->feature_version, peer->version);
    if (node->id == self->id)
        return error_set(err, ERROR_NOT_ALLOWED, "%s runs on a copy of this node's data directory", node->name);
    if (strcmp(node->name, self->name) == 0)
        return error_set(err, ERROR_NOT_ALLOWED, "it has this node's name, %s", node->name);
    if (node->cluster && self->cluster && node->cluster != self->cluster)
        return error_set(err, ERROR_NOT_ALLOWED, "%s belongs to another cluster", node->name);
    return !mesh->admit || mesh->admit(mesh, node, err);
}

static void send_heartbeat(struct mesh_link *peer_link)
{
    begin_frame(peer_link->mesh, link_output(peer_link->link), MESH_CONTROL);
    mesh_end(peer_link->mesh);
}

static void make_peer(struct mesh_link *peer_link)
{
    struct mesh *mesh = peer_link->mesh;
    struct peer *old = mesh_find(mesh, peer_link->peer.node.id);
    if (old)
        end_link(mesh_link_of(old), NULL);
    else
        logger_info("node %s is up", peer_link->peer.node.name);
    for (size_t i = 0; i < mesh->contacts.count; i++)
        mesh_contact_at(mesh, i)->refused &= mesh_contact_at(mesh, i)->node != peer_link->peer.node.id;
    peer_link->silent_ticks = 0;
    peer_link->received_at = peer_link->peer.heard_at = mesh->loop->now;
    list_add(&mesh->peers, &peer_link->peer.in_mesh);
    notify_services(mesh, &peer_link->peer, true);
}

/* A link that is in use stays, because to replace it would look like a failure. If it is dead, that soon shows. */
static void choose_link(struct mesh_link *peer_link)
{
    const struct peer *old = mesh_find(peer_link->mesh, peer_link->peer.node.id);
    if (old && old->node.boot == peer_link->peer.node.boot) {
        end_link(peer_link, NULL);
        return;
    }
    send_heartbeat(peer_link);
    make_peer(peer_link);
}

static void on_link_chosen(struct mesh_link *peer_link)
{
    struct error err;
    if (check_peer(peer_link->mesh, &peer_link->peer, &err))
        make_peer(peer_link);
    else
        end_link(peer_link, err.text);
}

static void on_hello(struct mesh_link *peer_link, struct scanner *in)
{
    struct mesh *mesh = peer_link->mesh;
    const struct node_identity *node = &peer_link->peer.node;
    struct error err;
    bool valid = read_hello(peer_link, in, &err), is_self = valid && node->boot == mesh->self.node.boot;
    if (peer_link->contact)
        peer_link->contact->is_foreign = valid && node->cluster && node->cluster != mesh->self.node.cluster;
    if (!is_self && (!valid || !check_peer(mesh, &peer_link->peer, &err))) {
        if (peer_link->contact)
            peer_link->contact->backoff = REJECTED_BACKOFF_TICKS;
        end_link(peer_link, err.text);
        return;
    }
    if (peer_link->contact)
        peer_link->contact->node = node->id;
    peer_link->has_hello = true;
    if (is_self)
        end_link(peer_link, NULL);
    else if (mesh->self.node.id < node->id)
        choose_link(peer_link);
}

/* ---- Receiving ---- */

static enum mesh_result deliver(struct mesh *mesh, struct peer *peer, struct bytes frame)
{
    struct scanner in = scanner_of(frame);
    uint8_t id = scan_u8(&in);
    if (in.failed || id >= MESH_SERVICE_COUNT)
        return MESH_MALFORMED;
    struct mesh_service *service = mesh->services[id];
    return service ? service->receive(service, peer, &in) : MESH_HANDLED;
}

static void take_frame(struct mesh_link *peer_link, struct bytes frame)
{
    enum mesh_result result = deliver(peer_link->mesh, &peer_link->peer, frame);
    if (result == MESH_MALFORMED)
        end_link(peer_link, "it sent a frame that this node cannot read");
    else if (result == MESH_DEFERRED && peer_link->deferred.size > DEFERRED_SIZE_MAX)
        end_link(peer_link, "this node is too far behind it");
    else if (result == MESH_DEFERRED)
        buffer_add_long(&peer_link->deferred, frame);
}

/* What arrives first after a pause of this process was sent long ago, and the other side may have hung up since. */
static void note_heard(struct mesh_link *peer_link)
{
    uint64_t now = peer_link->mesh->loop->now;
    if (now - peer_link->received_at > MESH_FAILURE_TIMEOUT)
        peer_link->trusted_from = now + TICK;
    if (now >= peer_link->trusted_from)
        peer_link->peer.heard_at = now;
    peer_link->received_at = now;
    peer_link->silent_ticks = 0;
}

static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct mesh_link *peer_link = CONTAINER_OF(user, struct mesh_link, user);
    struct scanner in = scanner_of(input);
    if (is_peer(peer_link))
        note_heard(peer_link);
    while (peer_link->link && !peer_link->drop_reason && in.rest.size >= FRAME_PREFIX_SIZE) {
        uint32_t size = load_u32(in.rest.data);
        if (size > (is_peer(peer_link) ? FRAME_SIZE_MAX : HELLO_SIZE_MAX)) {
            end_link(peer_link, "it sent a frame that is too large");
        } else if (size > in.rest.size - FRAME_PREFIX_SIZE) {
            break;
        } else if (is_peer(peer_link)) {
            take_frame(peer_link, scan_long(&in));
        } else if (peer_link->has_hello) {
            scan_long(&in);
            on_link_chosen(peer_link);
        } else {
            struct scanner hello = scanner_of(scan_long(&in));
            on_hello(peer_link, &hello);
        }
    }
    return input.size - in.rest.size;
}

static void retry_deferred(struct task *task)
{
    struct mesh *mesh = CONTAINER_OF(task, struct mesh, retry_deferred);
    LIST_EACH (peer_link, &mesh->links, struct mesh_link, in_mesh) {
        struct buffer frames = peer_link->deferred;
        peer_link->deferred = (struct buffer){0};
        for (struct scanner in = scanner_of(buffer_bytes(&frames)); peer_link->link && in.rest.size;)
            take_frame(peer_link, scan_long(&in));
        buffer_free(&frames);
    }
}

void mesh_retry_deferred(struct mesh *mesh)
{
    loop_defer(mesh->loop, &mesh->retry_deferred);
}

static void read_self(struct task *task)
{
    struct mesh *mesh = CONTAINER_OF(task, struct mesh, read_self);
    struct buffer frames = mesh->to_self;
    mesh->to_self = (struct buffer){0};
    for (struct scanner in = scanner_of(buffer_bytes(&frames)); in.rest.size;) {
        enum mesh_result result = deliver(mesh, &mesh->self, scan_long(&in));
        assert(result == MESH_HANDLED);
    }
    buffer_free(&frames);
}

static void on_drained(struct link_user *user)
{
}

static void on_ended(struct link_user *user, const char *reason)
{
    struct mesh_link *peer_link = CONTAINER_OF(user, struct mesh_link, user);
    end_link(peer_link, is_peer(peer_link) && reason ? "its link has ended" : NULL);
}

/* ---- Links ---- */

static void add_link(struct mesh *mesh, struct link *link, struct mesh_contact *contact)
{
    struct mesh_link *peer_link = xmalloc(sizeof *peer_link);
    *peer_link = (struct mesh_link){
        .mesh = mesh,
        .link = link,
        .user = {.receive = on_receive, .drained = on_drained, .ended = on_ended},
        .contact = contact,
        .finish.run = finish,
    };
    link->user = &peer_link->user;
    list_add(&mesh->links, &peer_link->in_mesh);
    if (mesh->closed)
        end_link(peer_link, NULL);
    else
        send_hello(peer_link);
}

void mesh_accept(struct mesh *mesh, struct link *link)
{
    add_link(mesh, link, NULL);
}

void mesh_dialed(struct mesh *mesh, struct mesh_contact *contact, struct link *link)
{
    contact->dialing = link != NULL;
    contact->refused = false;
    if (link)
        add_link(mesh, link, contact);
}

void mesh_dial_refused(struct mesh *mesh, struct mesh_contact *contact)
{
    contact->dialing = false;
    contact->refused = !mesh_is_up(mesh, contact->node);
    if (mesh->dial_refused)
        mesh->dial_refused(mesh);
}

static void dial_if_due(struct mesh *mesh, struct mesh_contact *contact)
{
    if (contact->dialing || contact->retired || mesh_is_up(mesh, contact->node))
        return;
    if (contact->backoff > 0) {
        contact->backoff--;
        return;
    }
    contact->dialing = true;
    mesh->dialer->dial(mesh->dialer, contact);
}

static void dial_all(struct task *task)
{
    struct mesh *mesh = CONTAINER_OF(task, struct mesh, dial);
    for (size_t i = 0; !mesh->closed && i < mesh->contacts.count; i++)
        dial_if_due(mesh, mesh_contact_at(mesh, i));
}

struct mesh_contact *mesh_add_contact(struct mesh *mesh, const char *address, bool configured)
{
    for (size_t i = 0; i < mesh->contacts.count; i++) {
        struct mesh_contact *known = mesh_contact_at(mesh, i);
        if (strcmp(known->address, address) == 0) {
            known->retired = false;
            return known;
        }
    }
    if (!mesh->dialer || mesh->closed || mesh->contacts.count == CONTACTS_MAX)
        return NULL;
    struct mesh_contact *contact = xcalloc(1, sizeof *contact);
    snprintf(contact->address, sizeof contact->address, "%s", address);
    contact->configured = configured;
    /* A node that is already up there needs no second link. */
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (strcmp(peer->node.address, address) == 0)
            contact->node = peer->node.id;
    RING_PUSH(&mesh->contacts, struct mesh_contact *) = contact;
    timer_set(mesh->loop, &mesh->tick, 0);
    return contact;
}

static void tick(struct timer *timer)
{
    struct mesh *mesh = CONTAINER_OF(timer, struct mesh, tick);
    LIST_EACH (peer_link, &mesh->links, struct mesh_link, in_mesh) {
        if (peer_link->link && ++peer_link->silent_ticks > (is_peer(peer_link) ? SILENT_TICKS_MAX : HELLO_TICKS_MAX))
            end_link(peer_link, "it has gone silent");
        if (peer_link->link && is_peer(peer_link))
            send_heartbeat(peer_link);
    }
    mesh->redialed_this_tick = false;
    dial_all(&mesh->dial);
    timer_set(mesh->loop, timer, TICK);
}

void mesh_init(struct mesh *mesh, struct loop *loop, const struct node_identity *self, struct mesh_dialer *dialer)
{
    *mesh = (struct mesh){
        .loop = loop,
        .self = {.node = *self, .version = FEATURE_VERSION_NEWEST},
        .feature_version = FEATURE_VERSION_1,
        .dialer = dialer,
        .contacts = RING_OF(struct mesh_contact *),
        .tick.fire = tick,
        .read_self.run = read_self,
        .retry_deferred.run = retry_deferred,
        .dial.run = dial_all,
    };
    list_init(&mesh->peers);
    list_init(&mesh->links);
    if (dialer)
        timer_set(loop, &mesh->tick, TICK);
}

void mesh_shutdown(struct mesh *mesh)
{
    mesh->closed = true;
    timer_cancel(mesh->loop, &mesh->tick);
    LIST_EACH (peer_link, &mesh->links, struct mesh_link, in_mesh)
        end_link(peer_link, NULL);
}

void mesh_free(struct mesh *mesh)
{
    memset(mesh->services, 0, sizeof mesh->services);
    mesh_shutdown(mesh);
    LIST_EACH (peer_link, &mesh->links, struct mesh_link, in_mesh)
        free_link(peer_link);
    for (size_t i = 0; i < mesh->contacts.count; i++)
        free(mesh_contact_at(mesh, i));
    ring_free(&mesh->contacts);
    buffer_free(&mesh->to_self);
    task_cancel(&mesh->read_self);
    task_cancel(&mesh->retry_deferred);
    task_cancel(&mesh->dial);
}
