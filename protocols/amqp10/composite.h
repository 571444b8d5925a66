/* composite.h: the composite types of AMQP 1.0, which are lists with a descriptor, and the frames that hold them.
 * Ownership: what is read borrows from the frame. Failure: reading checks the type of each field, and never recurses.
 */
#pragma once

#include "core/base/error.h"
#include "core/message/amqp10_sections.h"

enum composite_type {
    TYPE_NONE, /* A null. */
    TYPE_OPEN = 0x10,
    TYPE_BEGIN,
    TYPE_ATTACH,
    TYPE_FLOW,
    TYPE_TRANSFER,
    TYPE_DISPOSITION,
    TYPE_DETACH,
    TYPE_END,
    TYPE_CLOSE,
    TYPE_ERROR = 0x1D,
    TYPE_RECEIVED = 0x23,
    TYPE_ACCEPTED,
    TYPE_REJECTED,
    TYPE_RELEASED,
    TYPE_MODIFIED,
    TYPE_SOURCE,
    TYPE_TARGET,
    TYPE_DELETE_ON_CLOSE = 0x2B,
    TYPE_COORDINATOR = 0x30,
    TYPE_DECLARE,
    TYPE_DISCHARGE,
    TYPE_DECLARED,
    TYPE_TRANSACTIONAL_STATE,
    TYPE_SASL_MECHANISMS = 0x40,
    TYPE_SASL_INIT,
    TYPE_SASL_CHALLENGE,
    TYPE_SASL_RESPONSE,
    TYPE_SASL_OUTCOME,
    TYPE_COUNT,
};

/* The positions of the fields that are read. */
enum { OPEN_CONTAINER_ID, OPEN_HOSTNAME, OPEN_FRAME_MAX, OPEN_CHANNEL_MAX, OPEN_IDLE_TIMEOUT, OPEN_PROPERTIES = 9 };
enum { BEGIN_REMOTE_CHANNEL, BEGIN_NEXT_OUTGOING_ID, BEGIN_INCOMING_WINDOW, BEGIN_OUTGOING_WINDOW, BEGIN_HANDLE_MAX };
enum {
    ATTACH_NAME,
    ATTACH_HANDLE,
    ATTACH_IS_RECEIVER,
    ATTACH_SEND_MODE,
    ATTACH_RECEIVE_MODE,
    ATTACH_SOURCE,
    ATTACH_TARGET,
    ATTACH_UNSETTLED,
    ATTACH_INCOMPLETE_UNSETTLED,
    ATTACH_DELIVERY_COUNT,
    ATTACH_MESSAGE_SIZE_MAX,
    ATTACH_PROPERTIES = 13,
};
enum {
    FLOW_NEXT_INCOMING_ID,
    FLOW_INCOMING_WINDOW,
    FLOW_NEXT_OUTGOING_ID,
    FLOW_OUTGOING_WINDOW,
    FLOW_HANDLE,
    FLOW_DELIVERY_COUNT,
    FLOW_CREDIT,
    FLOW_DRAIN = 8,
    FLOW_ECHO,
    FLOW_PROPERTIES,
};
enum {
    TRANSFER_HANDLE,
    TRANSFER_DELIVERY_ID,
    TRANSFER_TAG,
    TRANSFER_FORMAT,
    TRANSFER_SETTLED,
    TRANSFER_MORE,
    TRANSFER_RECEIVE_MODE,
    TRANSFER_STATE,
    TRANSFER_RESUME,
    TRANSFER_ABORTED,
};
enum { DISPOSITION_IS_RECEIVER, DISPOSITION_FIRST, DISPOSITION_LAST, DISPOSITION_SETTLED, DISPOSITION_STATE };
enum { DETACH_HANDLE, DETACH_CLOSED };
/* A target has the first six, and then its capabilities. */
enum {
    TERMINUS_ADDRESS,
    TERMINUS_DURABLE,
    TERMINUS_EXPIRY_POLICY,
    TERMINUS_TIMEOUT,
    TERMINUS_DYNAMIC,
    TERMINUS_NODE_PROPERTIES,
    TARGET_CAPABILITIES,
    SOURCE_DISTRIBUTION_MODE = TARGET_CAPABILITIES,
    SOURCE_FILTER,
    SOURCE_DEFAULT_OUTCOME,
    SOURCE_OUTCOMES,
    SOURCE_CAPABILITIES,
};
enum { MODIFIED_FAILED, MODIFIED_UNDELIVERABLE, MODIFIED_ANNOTATIONS };
enum { DECLARE_GLOBAL_ID };
enum { DISCHARGE_ID, DISCHARGE_FAIL };
enum { TRANSACTIONAL_ID, TRANSACTIONAL_OUTCOME };
enum { SASL_INIT_MECHANISM, SASL_INIT_RESPONSE };
enum { COMPOSITE_FIELDS_MAX = ATTACH_PROPERTIES + 1 };

enum send_mode { SEND_UNSETTLED, SEND_SETTLED, SEND_MIXED };
enum { RECEIVE_FIRST, RECEIVE_SECOND };

/* ---- Reading ---- */

struct composite {
    enum composite_type type;
    size_t count; /* The fields from here on are null, and are not filled in. */
    struct composite_field {
        struct amqp10_value value;
        struct bytes encoded;
    } fields[COMPOSITE_FIELDS_MAX];
};

/* Takes a composite or a null. Its error is ERROR_BAD_FRAME. */
bool composite_scan(struct composite *composite, struct scanner *in, struct error *err);
const char *composite_name(enum composite_type type);

static inline bool composite_has(const struct composite *composite, size_t index)
{
    return index < composite->count && composite->fields[index].value.code != AMQP10_NULL;
}

static inline uint64_t composite_number(const struct composite *composite, size_t index, uint64_t fallback)
{
    return composite_has(composite, index) ? composite->fields[index].value.number : fallback;
}

static inline uint32_t composite_uint(const struct composite *composite, size_t index, uint32_t fallback)
{
    return (uint32_t)composite_number(composite, index, fallback);
}

static inline bool composite_flag(const struct composite *composite, size_t index)
{
    return composite_number(composite, index, false);
}

/* Text, or the inside of a map. NULL data for a null. */
static inline struct bytes composite_bytes(const struct composite *composite, size_t index)
{
    return composite_has(composite, index) ? composite->fields[index].value.bytes : (struct bytes){0};
}

static inline struct bytes composite_encoded(const struct composite *composite, size_t index)
{
    return index < composite->count ? composite->fields[index].encoded : BYTES("\x40");
}

/* Reads a field that is itself a composite. */
static inline bool composite_open(struct composite *inner, const struct composite *outer, size_t index,
                                  struct error *err)
{
    struct scanner in = scanner_of(composite_encoded(outer, index));
    return composite_scan(inner, &in, err);
}

/* For a field that holds a symbol or an array of them. */
bool composite_lists(const struct composite *composite, size_t index, struct bytes symbol);

/* ---- Writing ---- */

/* A composite, a list or a map while it is written. Each write_ function adds one value. */
struct list_writer {
    struct buffer *out;
    size_t start, count;
};

struct list_writer composite_begin(struct buffer *out, enum composite_type type);

/* `code` is AMQP10_LIST or AMQP10_MAP. */
static inline struct list_writer list_writer_begin(struct buffer *out, enum amqp10_code code)
{
    return (struct list_writer){out, amqp10_begin(out, code), 0};
}

static inline void list_writer_end(const struct list_writer *list)
{
    amqp10_end(list->out, list->start, list->count);
}

/* The caller adds the value to the buffer that this returns. */
static inline struct buffer *write_value(struct list_writer *list)
{
    list->count++;
    return list->out;
}

static inline void write_nulls(struct list_writer *list, size_t count)
{
    memset(buffer_extend(list->out, count), AMQP10_NULL, count);
    list->count += count;
}

static inline void write_flag(struct list_writer *list, bool flag)
{
    buffer_add_u8(write_value(list), flag ? AMQP10_TRUE : AMQP10_FALSE);
}

static inline void write_ubyte(struct list_writer *list, uint8_t number)
{
    put_u8(put_u8(buffer_extend(write_value(list), 2), AMQP10_UBYTE), number);
}

static inline void write_ushort(struct list_writer *list, uint16_t number)
{
    put_u16(put_u8(buffer_extend(write_value(list), 3), AMQP10_USHORT), number);
}

static inline void write_uint(struct list_writer *list, uint32_t number)
{
    amqp10_add_uint(write_value(list), number);
}

static inline void write_ulong(struct list_writer *list, uint64_t number)
{
    amqp10_add_u64(write_value(list), AMQP10_ULONG, number);
}

static inline void write_symbol(struct list_writer *list, const char *symbol)
{
    amqp10_add_sized(write_value(list), AMQP10_SYMBOL, bytes_of(symbol));
}

/* Empty bytes are written as a null. */
static inline void write_encoded(struct list_writer *list, struct bytes encoded)
{
    buffer_add(write_value(list), encoded.size ? encoded : BYTES("\x40"));
}

/* What is not UTF-8 is replaced. */
void write_string(struct list_writer *list, struct bytes text);
/* An array of the words in `symbols`, which have spaces between. */
void write_symbols(struct list_writer *list, struct bytes symbols);
/* A map of a field table. `key_code` is AMQP10_STRING or AMQP10_SYMBOL. */
void write_table(struct list_writer *list, struct bytes table, enum amqp10_code key_code);
/* Appends the inside of a map to a field table. Returns false if it is malformed, or has a key that is not text. */
bool amqp10_map_to_table(struct buffer *table, struct bytes map);

/* ---- Frames ---- */

enum frame_kind { FRAME_KIND_AMQP, FRAME_KIND_SASL };
enum { AMQP10_FRAME_HEAD_SIZE = 8, AMQP10_FRAME_MAX_LOWEST = 512 };

struct frame_writer {
    struct list_writer fields;
    size_t begin;
};

static inline uint8_t *amqp10_put_frame_head(uint8_t *at, size_t size, enum frame_kind kind, uint16_t channel)
{
    return put_u16(put_u8(put_u8(put_u32(at, (uint32_t)size), AMQP10_FRAME_HEAD_SIZE / 4), (uint8_t)kind), channel);
}

struct frame_writer frame_writer_begin(struct buffer *out, uint16_t channel, enum composite_type type);
void frame_writer_end(const struct frame_writer *frame);
