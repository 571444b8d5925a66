/* auth_call.h: the caller's side of a question to a back end.
 * Ownership: a call copies what it is asked. Its caller may release it at any time.
 * Threading: loop thread only. */
#pragma once

#include "auth/chain.h"

enum {
    AUTH_CALLS_MAX = 1024,    /* For one back end. More fail at once. */
    AUTH_OVERDUE_TIME = 1000, /* Milliseconds. */
};

struct backend_call {
    struct auth_call call;
    enum verdict verdict; /* VERDICT_UNKNOWN until it has finished, which may be at once. */
    struct error cause;   /* Its text says why the verdict is not VERDICT_ALLOWED. */
    bool is_overdue;      /* The call is late, or its back end has been lately. */

    /* The rest belongs to auth_call.c. */
    struct auth_source source;
    struct auth_cache_key key;
    struct buffer asked;
    struct task *wake;
    struct timer deadline;
};

/* `wake` runs when the call finishes later, or becomes overdue. The source must have a back end. */
struct backend_call *backend_call_login(struct auth_source source, const struct login_question *login,
                                        struct task *wake);
struct backend_call *backend_call_access(struct auth_source source, const struct user_identity *identity,
                                         const struct access_question *question, struct task *wake);
/* Sets `*call` to NULL, which it may be already. */
void backend_call_release(struct backend_call **call);

/* Two questions are the same exactly if these bytes are. */
void access_question_encode(const struct access_question *question, struct buffer *out);
