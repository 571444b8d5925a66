/* method.h: the methods of AMQP 0-9-1 with RabbitMQ's extensions, and the layout of their arguments.
 * A method is checked against its layout once, so that its handler can scan the arguments without checking. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/scanner.h"

/* In a layout, a digit is a number or a byte of flags of that width, s a short string, L a long one, and T a table. */
#define METHODS(X)                                                                                                     \
    X(CONNECTION_START, 10, 10, "11TLL")                                                                               \
    X(CONNECTION_START_OK, 10, 11, "TsLs")                                                                             \
    X(CONNECTION_SECURE, 10, 20, "L")                                                                                  \
    X(CONNECTION_SECURE_OK, 10, 21, "L")                                                                               \
    X(CONNECTION_TUNE, 10, 30, "242")                                                                                  \
    X(CONNECTION_TUNE_OK, 10, 31, "242")                                                                               \
    X(CONNECTION_OPEN, 10, 40, "ss1")                                                                                  \
    X(CONNECTION_OPEN_OK, 10, 41, "s")                                                                                 \
    X(CONNECTION_CLOSE, 10, 50, "2s22")                                                                                \
    X(CONNECTION_CLOSE_OK, 10, 51, "")                                                                                 \
    X(CONNECTION_BLOCKED, 10, 60, "s")                                                                                 \
    X(CONNECTION_UNBLOCKED, 10, 61, "")                                                                                \
    X(CONNECTION_UPDATE_SECRET, 10, 70, "Ls")                                                                          \
    X(CONNECTION_UPDATE_SECRET_OK, 10, 71, "")                                                                         \
    X(CHANNEL_OPEN, 20, 10, "s")                                                                                       \
    X(CHANNEL_OPEN_OK, 20, 11, "L")                                                                                    \
    X(CHANNEL_FLOW, 20, 20, "1")                                                                                       \
    X(CHANNEL_FLOW_OK, 20, 21, "1")                                                                                    \
    X(CHANNEL_CLOSE, 20, 40, "2s22")                                                                                   \
    X(CHANNEL_CLOSE_OK, 20, 41, "")                                                                                    \
    X(ACCESS_REQUEST, 30, 10, "s1")                                                                                    \
    X(ACCESS_REQUEST_OK, 30, 11, "2")                                                                                  \
    X(EXCHANGE_DECLARE, 40, 10, "2ss1T")                                                                               \
    X(EXCHANGE_DECLARE_OK, 40, 11, "")                                                                                 \
    X(EXCHANGE_DELETE, 40, 20, "2s1")                                                                                  \
    X(EXCHANGE_DELETE_OK, 40, 21, "")                                                                                  \
    X(EXCHANGE_BIND, 40, 30, "2sss1T")                                                                                 \
    X(EXCHANGE_BIND_OK, 40, 31, "")                                                                                    \
    X(EXCHANGE_UNBIND, 40, 40, "2sss1T")                                                                               \
    X(EXCHANGE_UNBIND_OK, 40, 51, "")                                                                                  \
    X(QUEUE_DECLARE, 50, 10, "2s1T")                                                                                   \
    X(QUEUE_DECLARE_OK, 50, 11, "s44")                                                                                 \
    X(QUEUE_BIND, 50, 20, "2sss1T")                                                                                    \
    X(QUEUE_BIND_OK, 50, 21, "")                                                                                       \
    X(QUEUE_PURGE, 50, 30, "2s1")                                                                                      \
    X(QUEUE_PURGE_OK, 50, 31, "4")                                                                                     \
    X(QUEUE_DELETE, 50, 40, "2s1")                                                                                     \
    X(QUEUE_DELETE_OK, 50, 41, "4")                                                                                    \
    X(QUEUE_UNBIND, 50, 50, "2sssT")                                                                                   \
    X(QUEUE_UNBIND_OK, 50, 51, "")                                                                                     \
    X(BASIC_QOS, 60, 10, "421")                                                                                        \
    X(BASIC_QOS_OK, 60, 11, "")                                                                                        \
    X(BASIC_CONSUME, 60, 20, "2ss1T")                                                                                  \
    X(BASIC_CONSUME_OK, 60, 21, "s")                                                                                   \
    X(BASIC_CANCEL, 60, 30, "s1")                                                                                      \
    X(BASIC_CANCEL_OK, 60, 31, "s")                                                                                    \
    X(BASIC_PUBLISH, 60, 40, "2ss1")                                                                                   \
    X(BASIC_RETURN, 60, 50, "2sss")                                                                                    \
    X(BASIC_DELIVER, 60, 60, "s81ss")                                                                                  \
    X(BASIC_GET, 60, 70, "2s1")                                                                                        \
    X(BASIC_GET_OK, 60, 71, "81ss4")                                                                                   \
    X(BASIC_GET_EMPTY, 60, 72, "s")                                                                                    \
    X(BASIC_ACK, 60, 80, "81")                                                                                         \
    X(BASIC_REJECT, 60, 90, "81")                                                                                      \
    X(BASIC_RECOVER_ASYNC, 60, 100, "1")                                                                               \
    X(BASIC_RECOVER, 60, 110, "1")                                                                                     \
    X(BASIC_RECOVER_OK, 60, 111, "")                                                                                   \
    X(BASIC_NACK, 60, 120, "81")                                                                                       \
    X(CONFIRM_SELECT, 85, 10, "1")                                                                                     \
    X(CONFIRM_SELECT_OK, 85, 11, "")                                                                                   \
    X(TX_SELECT, 90, 10, "")                                                                                           \
    X(TX_SELECT_OK, 90, 11, "")                                                                                        \
    X(TX_COMMIT, 90, 20, "")                                                                                           \
    X(TX_COMMIT_OK, 90, 21, "")                                                                                        \
    X(TX_ROLLBACK, 90, 30, "")                                                                                         \
    X(TX_ROLLBACK_OK, 90, 31, "")

/* The class id, then the method id: as on the wire. */
enum method {
    METHOD_NONE,
#define X(name, class_id, method_id, layout) name = (class_id) << 16 | (method_id),
    METHODS(X)
#undef X
};

enum { CLASS_BASIC = 60 };

/* One argument for method_encode(). The method's layout says which member is read. A table is given as a string. */
union method_argument {
    uint64_t number;
    struct bytes string;
};

#define ARGUMENTS(...) ((const union method_argument[]){__VA_ARGS__})

/* Writes a method frame's payload. `arguments` has one for each letter of the layout, and may be NULL for none. */
void method_encode(struct buffer *out, enum method method, const union method_argument *arguments);
/* Reads a method frame's payload. `method` is set even on failure. */
bool method_decode(struct bytes payload, enum method *method, struct scanner *arguments, struct error *err);
/* Checks a table among the arguments, or the headers of a message. */
bool method_check_table(struct bytes table, struct error *err);
