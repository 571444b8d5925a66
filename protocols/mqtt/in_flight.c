/*   saved:  varint count, then for each flight: u16 id | u8 QoS | u8 whether released | u64 identity
 *           varint count, then for each message that was received: u64 identity */
#include "protocols/mqtt/in_flight.h"

/* Only a session whose queue keeps losing messages that are in flight comes near this. It leaves most ids free. */
enum { RESTORED_MAX = 16384 };

#define ACK_IN_DOUBT 0
#define ACK_NOT_BEGUN UINT64_MAX

struct received_message {
    uint64_t identity;
    uint64_t ack; /* Its number, or one of the above. */
};

static void take_outcomes(struct task *task)
{
    struct in_flight *set = CONTAINER_OF(task, struct in_flight, take_outcomes);
    for (struct confirm_run run; confirm_tracker_take(set->tracker, &run);) {
        uint32_t kept = 0;
        RING_EACH (message, &set->received, struct received_message) {
            bool is_answered = message->ack != ACK_IN_DOUBT && message->ack <= run.last;
            if (!is_answered || run.outcome != PUBLISH_TAKEN)
                RING_AT(&set->received, struct received_message, kept++) =
                    (struct received_message){message->identity, is_answered ? ACK_IN_DOUBT : message->ack};
        }
        set->received.count = kept;
    }
}

void in_flight_init(struct in_flight *set, struct loop *loop)
{
    *set = (struct in_flight){.flights = RING_OF(struct flight),
                              .received = RING_OF(struct received_message),
                              .loop = loop,
                              .take_outcomes.run = take_outcomes};
}

void in_flight_free(struct in_flight *set)
{
    if (set->tracker)
        confirm_tracker_abandon(set->tracker);
    task_cancel(&set->take_outcomes);
    ring_free(&set->flights);
    ring_free(&set->received);
}

/* ---- Flights ---- */

struct flight *in_flight_by_id(const struct in_flight *set, uint16_t id)
{
    RING_EACH (flight, &set->flights, struct flight)
        if (flight->id == id)
            return flight;
    return NULL;
}

struct flight *in_flight_by_identity(const struct in_flight *set, uint64_t identity)
{
    RING_EACH (flight, &set->flights, struct flight)
        if (flight->identity == identity)
            return flight;
    return NULL;
}

static uint16_t id_for(uint64_t serial)
{
    return (uint16_t)((serial - 1) % UINT16_MAX + 1);
}

/* Ids are given out in turn, so only a flight that is restored, or has seen a whole round, can hold the next. */
static bool is_in_use(const struct in_flight *set, uint64_t serial)
{
    const struct flight *oldest = ring_first(&set->flights);
    return oldest && (!oldest->serial || serial - oldest->serial >= UINT16_MAX) && in_flight_by_id(set, id_for(serial));
}

uint16_t in_flight_add(struct in_flight *set, struct flight flight)
{
    flight.serial = MAX(flight.serial, set->last_serial + 1);
    while (is_in_use(set, flight.serial))
        flight.serial++;
    set->last_serial = flight.serial;
    flight.id = id_for(flight.serial);
    RING_PUSH(&set->flights, struct flight) = flight;
    return flight.id;
}

void in_flight_remove(struct in_flight *set, const struct flight *flight)
{
    size_t index = 0;
    while (ring_at(&set->flights, index) != flight)
        index++;
    set->awaited_count -= flight->is_awaited;
    ring_remove(&set->flights, index, 1);
}

void in_flight_adopt(struct in_flight *set, struct flight *flight, uint64_t tag)
{
    set->awaited_count -= flight->is_awaited;
    flight->is_awaited = false;
    flight->tag = tag;
}

/* ---- Messages that the client has ---- */

static struct received_message *find_received(const struct in_flight *set, uint64_t identity)
{
    RING_EACH (message, &set->received, struct received_message)
        if (message->identity == identity)
            return message;
    return NULL;
}

void in_flight_release(struct in_flight *set, struct flight *flight)
{
    if (flight->identity && !flight->is_released)
        RING_PUSH(&set->received, struct received_message) =
            (struct received_message){flight->identity, flight->tag ? ACK_NOT_BEGUN : ACK_IN_DOUBT};
    in_flight_adopt(set, flight, flight->tag);
    flight->is_released = true;
}

bool in_flight_was_received(const struct in_flight *set, uint64_t identity)
{
    return find_received(set, identity) != NULL;
}

struct confirm_token in_flight_begin_ack(struct in_flight *set, uint64_t identity)
{
    struct received_message *message = find_received(set, identity);
    if (!message)
        return (struct confirm_token){0};
    if (!set->tracker)
        set->tracker = confirm_tracker_create(set->loop, &set->take_outcomes);
    struct confirm_token token = confirm_tracker_begin(set->tracker);
    message->ack = token.number;
    return token;
}

bool in_flight_has_doubts(const struct in_flight *set)
{
    RING_EACH (message, &set->received, const struct received_message)
        if (message->ack == ACK_IN_DOUBT)
            return true;
    return set->awaited_count > 0;
}

struct flight *in_flight_give_up(struct in_flight *set)
{
    for (size_t i = set->received.count; i > 0; i--)
        if (RING_AT(&set->received, struct received_message, i - 1).ack == ACK_IN_DOUBT)
            ring_remove(&set->received, i - 1, 1);
    for (size_t i = 0; set->awaited_count;) {
        struct flight *flight = ring_at(&set->flights, i);
        if (flight->is_awaited && flight->qos == 2) {
            /* The client may never have had it, so it is sent if it does come again. */
            flight->identity = 0;
            return flight;
        }
        if (flight->is_awaited)
            in_flight_remove(set, flight);
        else
            i++;
    }
    return NULL;
}

/* ---- In the stored state ---- */

void in_flight_save(const struct in_flight *set, struct buffer *out)
{
    buffer_add_varint(out, set->flights.count);
    RING_EACH (flight, &set->flights, struct flight) {
        buffer_add_u16(out, flight->id);
        buffer_add_u8(out, flight->qos);
        buffer_add_u8(out, flight->is_released);
        buffer_add_u64(out, flight->identity);
    }
    buffer_add_varint(out, set->received.count);
    RING_EACH (message, &set->received, struct received_message)
        buffer_add_u64(out, message->identity);
}

void in_flight_restore(struct in_flight *set, struct scanner *in)
{
    for (uint64_t left = scan_varint(in); left > 0 && !in->failed; left--) {
        struct flight flight = {.id = scan_u16(in)};
        flight.qos = scan_u8(in);
        flight.is_released = scan_u8(in);
        flight.identity = scan_u64(in);
        /* A message that cannot come again is released, so that the client frees its id. */
        flight.is_released |= flight.qos == 2 && !flight.identity;
        flight.is_awaited = !flight.is_released;
        if (left > RESTORED_MAX || (flight.is_awaited && !flight.identity))
            continue;
        RING_PUSH(&set->flights, struct flight) = flight;
        set->awaited_count += flight.is_awaited;
        set->last_serial = flight.id;
    }
    for (uint64_t left = scan_varint(in); left > 0 && !in->failed; left--) {
        uint64_t identity = scan_u64(in);
        if (left <= RESTORED_MAX)
            RING_PUSH(&set->received, struct received_message) = (struct received_message){identity, ACK_IN_DOUBT};
    }
}
