/* backend.h: a source of users and permissions outside the broker, such as an LDAP directory. This is the side that a
 * back end sees. The broker reaches it through auth_call.h, which bounds, times and caches the calls.
 * Ownership: a call and all its bytes last until auth_call_finish(), even if its caller has gone.
 * Threading: loop thread only. A back end's own threads may read a call until then.
 * Failure: whatever goes wrong is VERDICT_FAILED, which grants nothing. No error's text may hold a password or a token.
 */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/loop.h"

enum access { ACCESS_CONFIGURE, ACCESS_WRITE, ACCESS_READ, ACCESS_COUNT };

static inline const char *access_name(enum access access)
{
    static const char *const names[ACCESS_COUNT] = {"configure", "write", "read"};
    return names[access];
}

enum verdict {
    VERDICT_UNKNOWN, /* Only a call can tell. */
    VERDICT_ALLOWED,
    VERDICT_DENIED,
    VERDICT_FAILED,
};

/* What a back end knows of a user whom it has accepted. Each member is owned, as from bytes_copy(). */
struct user_identity {
    struct bytes name;
    struct bytes tags;    /* Separated by spaces. */
    struct bytes context; /* Whatever the back end needs to decide on access. It may be secret. */
    uint64_t expires_at;  /* By the loop's `now`. Zero for never. */
    uint64_t realm;       /* Tells users of one name apart, if the back end has several sources of names. */
};

struct login_question {
    struct bytes name, password; /* Either may be empty, and may hold any bytes. */
    /* A certificate or another back end has proved the name, so the password need not be checked, and may be absent. */
    bool is_proven;
    struct bytes vhost, client_id; /* Empty unless the protocol has them at the time of the login. */
};

enum access_subject {
    ACCESS_TO_VHOST,
    ACCESS_TO_QUEUE,
    ACCESS_TO_EXCHANGE,
    ACCESS_TO_TOPIC,
    /* Only for `decide`: whether every routing key on the exchange is allowed, which spares a check for each message.
     */
    ACCESS_TO_ALL_TOPICS,
};

static inline const char *access_subject_name(enum access_subject subject)
{
    static const char *const names[] = {"vhost", "queue", "exchange", "topic", "topic"};
    return names[subject];
}

struct access_question {
    enum access_subject subject;
    enum access access; /* Not for a vhost. */
    struct bytes vhost, name, routing_key;
    struct bytes host;      /* The client's IP address, as text. */
    struct bytes client_id; /* Empty unless the protocol has one. */
};

struct auth_call {
    bool is_login;
    struct login_question login;
    struct access_question question;
    /* The back end fills this in for a login that it allows. For a question of access, it is given. */
    struct user_identity identity;
};

struct auth_backend;

struct auth_backend_ops {
    const char *name; /* As in auth_backends.N. */
    /* Must not block. Calls auth_call_finish() exactly once, within a bounded time, and may do so before it returns. */
    void (*start)(struct auth_backend *backend, struct auth_call *call);
    /* Answers at once, if it can. This is on the path of messages. May be NULL. */
    enum verdict (*decide)(const struct auth_backend *backend, const struct user_identity *identity,
                           const struct access_question *question);
    /* For an operator: appends the user's rights as words with spaces between, if they can be listed. May be NULL. */
    void (*describe)(const struct auth_backend *backend, const struct user_identity *identity, struct buffer *out);
    /* Finishes the calls that are left, without waiting for a server, and frees the back end. */
    void (*close)(struct auth_backend *backend);
    bool has_no_authz_tags; /* Its tags do not count for a user whom another back end has authenticated. */
    bool folds_names;       /* Names that differ only in case or in spaces may be one user's. */
};

/* Lives inside its back end, which sets the first two members and zeroes the rest. */
struct auth_backend {
    const struct auth_backend_ops *ops;
    struct loop *loop;
    unsigned pending;
    bool is_slow; /* A call has been overdue, and none has been answered in time since. */
    uint64_t counts[VERDICT_FAILED + 1];
};

/* `cause` says why, unless the verdict is VERDICT_ALLOWED. It need not name the back end or the user. */
void auth_call_finish(struct auth_call *call, enum verdict verdict, const char *cause);

struct user_identity user_identity_copy(const struct user_identity *identity);
/* Wipes the context. Leaves it zeroed. */
void user_identity_free(struct user_identity *identity);
