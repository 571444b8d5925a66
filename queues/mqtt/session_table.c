/*   a command:     u8 action | u8 flags | u8 size | client id | three u64 of the owner | u32 expiry | u32 will delay
 *                  | u32 size | will | u32 size | state
 *   the snapshot:  varint wills sent | u32 size | the due wills as records, then for each session
 *                  u64 incarnation | u64 closing time | the command that would open it
 */
#include "queues/mqtt/session_table.h"

#include "core/message/record.h"

enum { IS_CLEAN = 1, DROPS_WILL = 2, IS_TAKEN_OVER = 4 };
/* Seconds for which a will waits to see whether the connection that takes over goes on with the session. */
enum { TAKEOVER_TIME = 5 };

void session_command_encode(const struct session_command *command, struct buffer *out)
{
    buffer_add_u8(out, (uint8_t)command->action);
    buffer_add_u8(out, (uint8_t)((command->is_clean ? IS_CLEAN : 0) | (command->drops_will ? DROPS_WILL : 0) |
                                 (command->is_taken_over ? IS_TAKEN_OVER : 0)));
    buffer_add_short(out, command->client_id);
    buffer_add_u64(out, command->owner.node);
    buffer_add_u64(out, command->owner.boot);
    buffer_add_u64(out, command->owner.connection);
    buffer_add_u32(out, command->expiry);
    buffer_add_u32(out, command->will_delay);
    buffer_add_long(out, command->will);
    buffer_add_long(out, command->state);
}

bool session_command_decode(struct session_command *command, struct scanner *in)
{
    command->action = scan_u8(in);
    uint8_t flags = scan_u8(in);
    command->is_clean = flags & IS_CLEAN;
    command->drops_will = flags & DROPS_WILL;
    command->is_taken_over = flags & IS_TAKEN_OVER;
    command->client_id = scan_short(in);
    command->owner.node = scan_u64(in);
    command->owner.boot = scan_u64(in);
    command->owner.connection = scan_u64(in);
    command->expiry = scan_u32(in);
    command->will_delay = scan_u32(in);
    command->will = scan_long(in);
    command->state = scan_long(in);
    return !in->failed && command->action >= SESSION_OPEN && command->action <= SESSION_WILL_SENT;
}

/* ---- One session ---- */

static size_t base_cost(struct bytes client_id)
{
    return sizeof(struct stored_session) + client_id.size;
}

static struct stored_session *create(struct session_table *table, struct bytes client_id)
{
    struct stored_session *session = xcalloc(1, base_cost(client_id));
    session->table = table;
    put_bytes(session->client_id, client_id);
    hash_add(&table->sessions, &session->by_id, (struct bytes){session->client_id, client_id.size});
    table->size += base_cost(client_id);
    return session;
}

static void set_state(struct stored_session *session, struct bytes state)
{
    session->table->size += state.size - session->state.size;
    bytes_free(session->state);
    session->state = state.size ? bytes_copy(state) : (struct bytes){0};
}

/* Takes over the reference, which may be NULL. */
static void set_will(struct stored_session *session, struct message *will)
{
    session->table->size +=
        (will ? message_data_size(will) : 0) - (session->will ? message_data_size(session->will) : 0);
    message_release(session->will);
    session->will = will;
}

static void destroy(struct stored_session *session)
{
    struct session_table *table = session->table;
    set_state(session, BYTES(""));
    set_will(session, NULL);
    timer_cancel(table->loop, &session->timer);
    table->size -= base_cost(session->by_id.key);
    hash_remove(&table->sessions, &session->by_id);
    free(session);
}

/* Takes over the reference. A due will still counts, because it stays until its queues have answered. */
static void add_due_will(struct session_table *table, struct message *will)
{
    RING_PUSH(&table->due_wills, struct message *) = will;
    table->size += message_data_size(will);
}

static void release_will(struct stored_session *session, uint64_t time)
{
    if (!session->will)
        return;
    struct message *will = mqtt_restart_expiry(session->will, time);
    add_due_will(session->table, will);
    /* The members may differ in what has expired, so this one is not checked against the bound. */
    if (mqtt_envelope_of(will).retains)
        retained_put(session->table->retained, will);
    set_will(session, NULL);
}

static uint64_t expiry_time(const struct stored_session *session)
{
    return session->expiry == UINT32_MAX ? UINT64_MAX : session->closed_at + session->expiry * UINT64_C(1000);
}

uint64_t stored_session_deadline(const struct stored_session *session)
{
    if (!session->closed_at)
        return UINT64_MAX;
    uint64_t will_delay = MAX(session->will_delay, session->is_taken_over ? TAKEOVER_TIME : 0);
    return MIN(expiry_time(session), session->will ? session->closed_at + will_delay * 1000 : UINT64_MAX);
}

/* Returns NULL if the session has expired. */
static struct stored_session *check_clocks(struct stored_session *session, uint64_t time)
{
    if (stored_session_deadline(session) > time)
        return session;
    release_will(session, time);
    if (expiry_time(session) > time)
        return session;
    destroy(session);
    return NULL;
}

/* ---- Commands ---- */

static void take_over(struct stored_session *session, const struct session_command *command)
{
    struct scanner will = scanner_of(command->will);
    session->owner = command->owner;
    session->closed_at = 0;
    session->expiry = command->expiry;
    session->will_delay = command->will_delay;
    session->is_taken_over = command->is_taken_over;
    set_will(session, record_scan_message(&will));
}

static struct stored_session *apply_open(struct session_table *table, struct stored_session *session,
                                         const struct session_command *command, uint64_t time)
{
    /* A query is asked again after a failover, and by an owner that finds the session to be broken. */
    if (session_is_owned_by(session, command->owner)) {
        if (command->is_clean)
            session->incarnation = command->owner.connection;
        return session;
    }
    bool begins = !session || command->is_clean || session->expiry == 0;
    /* A client that comes back within its will's delay, or goes on with its session, has not been lost. */
    if (session && begins && (!session->closed_at || session->is_taken_over))
        release_will(session, time);
    if (!session)
        session = create(table, command->client_id);
    if (begins)
        session->incarnation = command->owner.connection;
    take_over(session, command);
    return session;
}

static void forget_sent_wills(struct session_table *table, uint64_t sent_count)
{
    for (; table->sent_count < sent_count && table->due_wills.count; table->sent_count++) {
        struct message *will = RING_AT(&table->due_wills, struct message *, 0);
        table->size -= message_data_size(will);
        message_release(will);
        ring_pop(&table->due_wills);
    }
}

void session_table_apply(struct session_table *table, const struct session_command *command, uint64_t time)
{
    if (command->action == SESSION_WILL_SENT) {
        forget_sent_wills(table, command->owner.connection);
        return;
    }
    struct stored_session *session = session_table_find(table, command->client_id);
    session = session ? check_clocks(session, time) : NULL;
    bool is_owned = session_is_owned_by(session, command->owner);
    if (is_owned && command->state.size)
        set_state(session, command->state);
    if (command->action == SESSION_OPEN)
        session = apply_open(table, session, command, time);
    if (command->action == SESSION_CLOSE && is_owned && !session->closed_at) {
        if (command->drops_will)
            set_will(session, NULL);
        session->closed_at = MAX(time, 1);
        session->expiry = command->expiry;
        session->is_taken_over = command->is_taken_over;
        session = check_clocks(session, time);
    }
    if (session)
        table->changed(table, session);
}

size_t session_table_growth(const struct session_table *table, const struct session_command *command)
{
    const struct stored_session *session = session_table_find(table, command->client_id);
    if (!session)
        return base_cost(command->client_id) + command->will.size;
    size_t will_size = session->will ? RECORD_HEADER_SIZE + sizeof(uint32_t) + message_data_size(session->will) : 0;
    return command->will.size - MIN(will_size, command->will.size) + command->state.size -
           MIN(session->state.size, command->state.size);
}

/* ---- The whole table ---- */

void session_table_clear(struct session_table *table)
{
    HASH_EACH (session, &table->sessions, struct stored_session, by_id)
        destroy(session);
    hash_free(&table->sessions);
    forget_sent_wills(table, UINT64_MAX);
    ring_free(&table->due_wills);
    table->sent_count = 0;
}

struct hash_link *session_table_begin_save(const struct session_table *table, struct buffer *out)
{
    buffer_add_varint(out, table->sent_count);
    size_t wills = buffer_begin_long(out);
    for (size_t i = 0; i < table->due_wills.count; i++)
        record_add(out, RING_AT(&table->due_wills, struct message *, i), (struct record_notes){0});
    buffer_end_long(out, wills);
    return hash_next(&table->sessions, NULL);
}

bool session_table_save(const struct session_table *table, struct hash_link **next, struct buffer *out, size_t size)
{
    struct buffer will = {0};
    for (; *next && out->size < size; *next = hash_next(&table->sessions, *next)) {
        const struct stored_session *session = CONTAINER_OF(*next, struct stored_session, by_id);
        will.size = 0;
        if (session->will)
            record_add(&will, session->will, (struct record_notes){0});
        buffer_add_u64(out, session->incarnation);
        buffer_add_u64(out, session->closed_at);
        session_command_encode(&(struct session_command){SESSION_OPEN, session->by_id.key, session->owner,
                                                         session->expiry, session->will_delay,
                                                         .is_taken_over = session->is_taken_over,
                                                         .will = buffer_bytes(&will), .state = session->state},
                               out);
    }
    buffer_free(&will);
    return !*next;
}

bool session_table_restore(struct session_table *table, struct bytes saved)
{
    struct scanner in = scanner_of(saved);
    table->sent_count = scan_varint(&in);
    struct scanner wills = scanner_of(scan_long(&in));
    for (struct message *will; (will = record_scan_message(&wills));)
        add_due_will(table, will);
    while (in.rest.size) {
        uint64_t incarnation = scan_u64(&in), closed_at = scan_u64(&in);
        struct session_command command;
        if (!session_command_decode(&command, &in) || session_table_find(table, command.client_id))
            return false;
        struct stored_session *session = create(table, command.client_id);
        take_over(session, &command);
        set_state(session, command.state);
        session->incarnation = incarnation;
        session->closed_at = closed_at;
    }
    return !in.failed && !wills.failed;
}
