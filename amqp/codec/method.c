#include "amqp/codec/method.h"

#include "core/message/table.h"

static const char *layout_of(enum method method)
{
    switch (method) {
#define X(name, class_id, method_id, layout)                                                                           \
    case name:                                                                                                         \
        return layout;
        METHODS(X) /* NOLINT(bugprone-branch-clone): methods may share a layout. */
#undef X
    default:
        return NULL;
    }
}

void method_encode(struct buffer *out, enum method method, const union method_argument *arguments)
{
    buffer_add_u32(out, method);
    for (const char *layout = layout_of(method); *layout; layout++, arguments++) {
        if (*layout == 's')
            buffer_add_short(out, arguments->string);
        else if (*layout == 'L' || *layout == 'T')
            buffer_add_long(out, arguments->string);
        else
            for (int byte = *layout - '1'; byte >= 0; byte--)
                buffer_add_u8(out, (uint8_t)(arguments->number >> 8 * byte));
    }
}

bool method_check_table(struct bytes table, struct error *err)
{
    enum table_fault fault = table_check(table);
    if (fault == TABLE_TOO_DEEP)
        return error_set(err, ERROR_BAD_FRAME, "a field table is nested more than %d deep", TABLE_DEPTH_MAX);
    return fault == TABLE_VALID || error_set(err, ERROR_BAD_FRAME, "a field table is malformed");
}

bool method_decode(struct bytes payload, enum method *method, struct scanner *arguments, struct error *err)
{
    struct scanner in = scanner_of(payload);
    *method = scan_u32(&in);
    *arguments = in;
    if (in.failed)
        return error_set(err, ERROR_BAD_FRAME, "a method frame of %zu bytes is too short", payload.size);
    const char *layout = layout_of(*method);
    if (!layout)
        return error_set(err, ERROR_UNKNOWN_COMMAND, "unknown method %u of class %u", *method & 0xFFFF, *method >> 16);
    for (; *layout; layout++) {
        if (*layout == 's')
            scan_short(&in);
        else if (*layout == 'L')
            scan_long(&in);
        else if (*layout != 'T')
            scan_bytes(&in, (size_t)(*layout - '0'));
        else if (!method_check_table(scan_long(&in), err))
            return false;
    }
    return scanner_done(&in) || error_set(err, ERROR_BAD_FRAME, "cannot decode the method's arguments");
}
