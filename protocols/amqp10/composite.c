#include "protocols/amqp10/composite.h"

#include "core/message/amqp10_field.h"

/* A letter for the type of each field: Boolean, ubYte, usHort, uInt, uLong, String, sYmbol as Q, binary as X, Map, and
 * Any. A capital marks a mandatory field. */
static const struct composite_layout {
    const char *name, *fields;
} layouts[TYPE_COUNT] = {
    [TYPE_OPEN] = {"open", "Ssihiaaaam"},
    [TYPE_BEGIN] = {"begin", "hIIIiaam"},
    [TYPE_ATTACH] = {"attach", "SIByyaambilaam"},
    [TYPE_FLOW] = {"flow", "iIIIiiiibbm"},
    [TYPE_TRANSFER] = {"transfer", "Iixibbyabbb"},
    [TYPE_DISPOSITION] = {"disposition", "BIibab"},
    [TYPE_DETACH] = {"detach", "Iba"},
    [TYPE_END] = {"end", "a"},
    [TYPE_CLOSE] = {"close", "a"},
    [TYPE_ERROR] = {"error", "Qsm"},
    [TYPE_RECEIVED] = {"received", "IL"},
    [TYPE_ACCEPTED] = {"accepted", ""},
    [TYPE_REJECTED] = {"rejected", "a"},
    [TYPE_RELEASED] = {"released", ""},
    [TYPE_MODIFIED] = {"modified", "bbm"},
    [TYPE_SOURCE] = {"source", "siqibmqmaaa"},
    [TYPE_TARGET] = {"target", "siqibma"},
    [TYPE_COORDINATOR] = {"coordinator", "a"},
    [TYPE_DECLARE] = {"declare", "a"},
    [TYPE_DISCHARGE] = {"discharge", "Xb"},
    [TYPE_DECLARED] = {"declared", "X"},
    [TYPE_TRANSACTIONAL_STATE] = {"transactional-state", "Xa"},
    [TYPE_SASL_MECHANISMS] = {"sasl-mechanisms", "A"},
    [TYPE_SASL_INIT] = {"sasl-init", "Qxs"},
    [TYPE_SASL_CHALLENGE] = {"sasl-challenge", "X"},
    [TYPE_SASL_RESPONSE] = {"sasl-response", "X"},
    [TYPE_SASL_OUTCOME] = {"sasl-outcome", "Yx"},
};

enum { LOWER_CASE = 'a' - 'A' };

static const uint8_t codes_by_letter['z' + 1] = {
    ['b'] = AMQP10_BOOLEAN, ['y'] = AMQP10_UBYTE,  ['h'] = AMQP10_USHORT, ['i'] = AMQP10_UINT, ['l'] = AMQP10_ULONG,
    ['s'] = AMQP10_STRING,  ['q'] = AMQP10_SYMBOL, ['x'] = AMQP10_BINARY, ['m'] = AMQP10_MAP};

const char *composite_name(enum composite_type type)
{
    return layouts[type].name ? layouts[type].name : "null";
}

static enum composite_type find_type(const struct amqp10_value *descriptor)
{
    if (descriptor->code == AMQP10_ULONG)
        return descriptor->number < TYPE_COUNT ? (enum composite_type)descriptor->number : TYPE_NONE;
    struct bytes rest = descriptor->code == AMQP10_SYMBOL ? descriptor->bytes : BYTES("");
    struct bytes domain = bytes_take_word(&rest, ':'), name = bytes_take_word(&rest, ':');
    if (!bytes_equal(domain, BYTES("amqp")) || !bytes_equal(rest, BYTES("list")))
        return TYPE_NONE;
    for (enum composite_type type = TYPE_OPEN; type < TYPE_COUNT; type++)
        if (layouts[type].name && bytes_equal(name, bytes_of(layouts[type].name)))
            return type;
    return TYPE_NONE;
}

/* Fields beyond those that are known belong to a later version, and are passed over. */
static bool scan_fields(struct composite *composite, const struct amqp10_value *list, struct error *err)
{
    const struct composite_layout *layout = &layouts[composite->type];
    struct scanner in = scanner_of(list->bytes);
    for (size_t i = 0; layout->fields[i]; i++) {
        struct composite_field *field = &composite->fields[i];
        field->value.code = AMQP10_NULL;
        if (i < list->count) {
            field->encoded = in.rest;
            amqp10_scan(&in, &field->value);
            field->encoded.size -= in.rest.size;
            composite->count++;
        }
        uint8_t letter = (uint8_t)layout->fields[i], wanted = codes_by_letter[letter | LOWER_CASE];
        if (in.failed)
            return error_set(err, ERROR_BAD_FRAME, "field %zu of %s is malformed", i + 1, layout->name);
        if (field->value.code == AMQP10_NULL && !(letter & LOWER_CASE))
            return error_set(err, ERROR_BAD_FRAME, "field %zu of %s is mandatory", i + 1, layout->name);
        if (field->value.code != AMQP10_NULL && wanted && field->value.code != wanted)
            return error_set(err, ERROR_BAD_FRAME, "field %zu of %s has the type code 0x%02x in place of 0x%02x", i + 1,
                             layout->name, field->value.code, wanted);
    }
    return true;
}

bool composite_scan(struct composite *composite, struct scanner *in, struct error *err)
{
    composite->type = TYPE_NONE;
    composite->count = 0;
    uint8_t code = scan_u8(in);
    if (code == AMQP10_NULL)
        return true;
    struct amqp10_value descriptor, list;
    amqp10_scan_as(in, scan_u8(in), &descriptor);
    amqp10_scan_as(in, scan_u8(in), &list);
    if (code != AMQP10_DESCRIBED || list.code != AMQP10_LIST)
        return error_set(err, ERROR_BAD_FRAME, "expected a described list");
    composite->type = find_type(&descriptor);
    if (!layouts[composite->type].name)
        return error_set(err, ERROR_BAD_FRAME, "a list has an unknown descriptor");
    return scan_fields(composite, &list, err);
}

bool composite_lists(const struct composite *composite, size_t index, struct bytes symbol)
{
    if (!composite_has(composite, index))
        return false;
    struct amqp10_value value = composite->fields[index].value;
    if (value.code != AMQP10_ARRAY)
        return value.code == AMQP10_SYMBOL && bytes_equal(value.bytes, symbol);
    struct scanner in = scanner_of(value.bytes);
    uint8_t code = scan_u8(&in);
    while ((code & ~AMQP10_WIDE) == AMQP10_SYMBOL && in.rest.size) {
        amqp10_scan_as(&in, code, &value);
        if (bytes_equal(value.bytes, symbol))
            return true;
    }
    return false;
}

bool amqp10_map_to_table(struct buffer *table, struct bytes map)
{
    struct scanner in = scanner_of(map);
    while (in.rest.size) {
        struct amqp10_value key, value;
        amqp10_scan(&in, &key);
        amqp10_scan(&in, &value);
        if (!amqp10_is_short_text(&key) || !amqp10_add_header(table, key.bytes, &value))
            return false;
    }
    return !in.failed;
}

/* ---- Writing ---- */

struct list_writer composite_begin(struct buffer *out, enum composite_type type)
{
    amqp10_add_descriptor(out, (uint8_t)type);
    return list_writer_begin(out, AMQP10_LIST);
}

void write_string(struct list_writer *list, struct bytes text)
{
    struct buffer valid = {0};
    if (!amqp10_fits_string(text)) {
        buffer_add_text(&valid, text);
        text = buffer_bytes(&valid);
    }
    amqp10_add_sized(write_value(list), AMQP10_STRING, text);
    buffer_free(&valid);
}

void write_symbols(struct list_writer *list, struct bytes symbols)
{
    size_t start = amqp10_begin_array(write_value(list), AMQP10_SYMBOL), count = 0;
    for (; symbols.size; count++)
        buffer_add_long(list->out, bytes_take_word(&symbols, ' '));
    amqp10_end_wide(list->out, start, count);
}

void write_table(struct list_writer *list, struct bytes table, enum amqp10_code key_code)
{
    struct list_writer map = list_writer_begin(write_value(list), AMQP10_MAP);
    struct scanner in = scanner_of(table);
    struct bytes key;
    for (struct field field; table_next(&in, &key, &field);) {
        if (amqp10_field_fit(field) == AMQP10_UNREPRESENTABLE || !amqp10_fits_string(key))
            continue;
        amqp10_add_sized(write_value(&map), key_code, key);
        amqp10_add_field(write_value(&map), field, AMQP10_COMPACT);
    }
    list_writer_end(&map);
}

struct frame_writer frame_writer_begin(struct buffer *out, uint16_t channel, enum composite_type type)
{
    size_t begin = out->size;
    amqp10_put_frame_head(buffer_extend(out, AMQP10_FRAME_HEAD_SIZE), 0,
                          type >= TYPE_SASL_MECHANISMS ? FRAME_KIND_SASL : FRAME_KIND_AMQP, channel);
    return (struct frame_writer){composite_begin(out, type), begin};
}

void frame_writer_end(const struct frame_writer *frame)
{
    struct buffer *out = frame->fields.out;
    list_writer_end(&frame->fields);
    put_u32(out->data + frame->begin, (uint32_t)(out->size - frame->begin));
}
