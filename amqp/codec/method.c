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
