#include "core/message/amqp10_sections.h"

/* Returns zero if the descriptor is not that of a section. */
static unsigned scan_descriptor(struct scanner *in)
{
    static const char *const names[] = {
        "amqp:header:list",
        "amqp:delivery-annotations:map",
        "amqp:message-annotations:map",
        "amqp:properties:list",
        "amqp:application-properties:map",
        "amqp:data:binary",
        "amqp:amqp-sequence:list",
        "amqp:amqp-value:*",
        "amqp:footer:map",
    };
    if (scan_u8(in) != AMQP10_DESCRIBED)
        return 0;
    uint8_t code = scan_u8(in);
    if (code == AMQP10_ULONG_SMALL)
        return scan_u8(in);
    struct amqp10_value descriptor;
    amqp10_scan_as(in, code, &descriptor);
    if (descriptor.code == AMQP10_ULONG)
        return descriptor.number <= SECTION_FOOTER ? (unsigned)descriptor.number : 0;
    for (unsigned i = 0; i < LENGTH(names) && descriptor.code == AMQP10_SYMBOL; i++)
        if (bytes_equal(descriptor.bytes, bytes_of(names[i])))
            return SECTION_HEADER + i;
    return 0;
}

struct bytes amqp10_skip_descriptor(struct bytes encoded)
{
    struct scanner in = scanner_of(encoded);
    scan_descriptor(&in);
    return in.rest;
}

static bool take_inside(struct bytes *inside, const struct amqp10_value *value, enum amqp10_code code)
{
    if (value->code == code)
        *inside = value->bytes;
    return value->code == code || value->code == AMQP10_NULL;
}

/* The sections of a body are of one kind, and together. */
static bool take_body(struct amqp10_sections *sections, enum amqp10_section kind, struct bytes encoded,
                      const struct amqp10_value *value)
{
    bool first = sections->body.size == 0;
    if (first) {
        sections->body_kind = kind;
        sections->body.data = encoded.data;
    }
    if (kind != sections->body_kind || encoded.data != sections->body.data + sections->body.size)
        return false;
    sections->body.size += encoded.size;
    if (kind != SECTION_DATA)
        return true;
    sections->data = (struct bytes){first ? value->bytes.data : NULL, sections->data.size + value->bytes.size};
    return value->code == AMQP10_BINARY || value->code == AMQP10_NULL;
}

static bool take_section(struct amqp10_sections *sections, unsigned kind, struct bytes encoded,
                         const struct amqp10_value *value)
{
    switch (kind) {
    case SECTION_HEADER:
        return take_inside(&sections->header, value, AMQP10_LIST);
    case SECTION_ANNOTATIONS:
        return take_inside(&sections->annotations, value, AMQP10_MAP);
    case SECTION_PROPERTIES:
        sections->whole_properties = encoded;
        sections->properties.size = 0;
        return take_inside(&sections->properties, value, AMQP10_LIST);
    case SECTION_APPLICATION:
        sections->whole_application = encoded;
        sections->application.size = 0;
        return take_inside(&sections->application, value, AMQP10_MAP);
    case SECTION_DATA:
    case SECTION_SEQUENCE:
    case SECTION_VALUE:
        return take_body(sections, kind, encoded, value);
    case SECTION_FOOTER:
        sections->footer = encoded;
        return true;
    default:
        return kind == SECTION_DELIVERY_ANNOTATIONS;
    }
}

bool amqp10_find_sections(struct amqp10_sections *sections, struct bytes encoded)
{
    *sections = (struct amqp10_sections){.body_kind = SECTION_DATA, .is_in_order = true};
    if (encoded.size == 0 || encoded.size > AMQP10_ENCODED_SIZE_MAX)
        return false;
    unsigned last_kind = 0;
    for (struct scanner in = scanner_of(encoded); in.rest.size;) {
        struct bytes section = in.rest;
        unsigned kind = scan_descriptor(&in);
        struct amqp10_value value;
        amqp10_scan(&in, &value);
        section.size -= in.rest.size;
        if (in.failed || !take_section(sections, kind, section, &value))
            return false;
        bool may_repeat = kind == SECTION_DATA || kind == SECTION_SEQUENCE;
        sections->is_in_order &= kind > last_kind || (kind == last_kind && may_repeat);
        last_kind = kind;
    }
    return sections->annotations.size + sections->application.size <= AMQP10_MAPS_SIZE_MAX;
}

struct amqp10_value amqp10_list_item(struct bytes list, size_t index)
{
    struct scanner in = scanner_of(list);
    struct amqp10_value value;
    for (size_t i = 0; in.rest.size; i++) {
        amqp10_scan(&in, &value);
        if (i == index)
            return value;
    }
    return (struct amqp10_value){.code = AMQP10_NULL};
}

struct amqp10_value amqp10_map_find(struct bytes map, struct bytes key)
{
    struct amqp10_value name, value;
    for (struct scanner in = scanner_of(map); in.rest.size;) {
        amqp10_scan(&in, &name);
        amqp10_scan(&in, &value);
        if (amqp10_is_text(&name) && bytes_equal(name.bytes, key))
            return value;
    }
    return (struct amqp10_value){.code = AMQP10_NULL};
}
