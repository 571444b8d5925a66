#include "protocols/amqp10/fault.h"

/* What a frame with an error holds besides the text. */
enum { FRAME_OVERHEAD_MAX = 128 };

const char *fault_condition(const struct fault *fault)
{
    static const char *const conditions[ERROR_CODE_COUNT] = {
        [ERROR_INVALID] = "amqp:precondition-failed",    [ERROR_NOT_FOUND] = "amqp:not-found",
        [ERROR_EXISTS] = "amqp:precondition-failed",     [ERROR_CONFLICT] = "amqp:resource-locked",
        [ERROR_DENIED] = CONDITION_UNAUTHORIZED,         [ERROR_NOT_ALLOWED] = "amqp:not-allowed",
        [ERROR_UNSUPPORTED] = "amqp:not-implemented",    [ERROR_SYNTAX] = "amqp:invalid-field",
        [ERROR_FORCED_CLOSE] = "amqp:connection:forced", [ERROR_BAD_FRAME] = "amqp:decode-error",
        [ERROR_UNEXPECTED_FRAME] = CONDITION_FRAMING,    [ERROR_BAD_STATE] = "amqp:illegal-state",
    };
    const char *condition = fault->condition ? fault->condition : conditions[fault->err.code];
    return condition ? condition : "amqp:internal-error";
}

bool fault_ends_session(const struct fault *fault)
{
    return fault->condition ? strcmp(fault->condition, CONDITION_MESSAGE_SIZE) == 0 : fault->err.code == ERROR_DENIED;
}

void write_fault(struct list_writer *list, const struct fault *fault, uint32_t frame_max)
{
    if (!fault) {
        write_nulls(list, 1);
        return;
    }
    struct buffer text = {0};
    buffer_add_text(&text, bytes_of(fault->err.text));
    struct bytes cut = {text.data, MIN(text.size, frame_max - FRAME_OVERHEAD_MAX)};
    struct list_writer error = composite_begin(write_value(list), TYPE_ERROR);
    write_symbol(&error, fault_condition(fault));
    write_string(&error, (struct bytes){cut.data, bytes_utf8_prefix(cut)});
    list_writer_end(&error);
    buffer_free(&text);
}
