/* session.h: binds and searches on one connection, by libldap. Referrals are not followed.
 * Threading: as in transport.h. ldap_session_prepare() must have run before any thread uses a session.
 * Failure: an error that another connection might not have is a fault of the transport, and ends the session. */
#pragma once

#include "auth/ldap/transport.h"
#include "core/base/ring.h"

/* `or` takes the highest of its operands' results, and only the last grants anything. */
enum ldap_outcome {
    OUTCOME_FALSE,
    OUTCOME_MISSING, /* An entry, a variable or a case is lacking. Negating this does not make it true. */
    OUTCOME_ERROR,
    OUTCOME_TRUE,
};

struct ldap_session {
    struct ldap_transport transport;
    struct ldap *handle; /* NULL unless it is open. */
    struct bytes unread; /* What libldap has yet to take of a message. */
    struct error cause;  /* Why the last outcome that was not true or false came about, or why a bind was refused. */
};

struct ldap_search {
    struct bytes base; /* Ends with a NUL. */
    enum { SEARCH_ENTRY, SEARCH_CHILDREN, SEARCH_SUBTREE } scope;
    const char *attribute; /* With `value`, the filter. NULL for every entry. */
    struct bytes value;
    const char *wanted; /* The attribute whose values to collect. NULL for the entries' DNs. */
};

void ldap_session_prepare(void);
/* The transport must be connected. */
bool ldap_session_open(struct ldap_session *session);
bool ldap_session_start_tls(struct ldap_session *session, const struct tls_context *context);
/* Does not block, and closes the transport too. */
void ldap_session_close(struct ldap_session *session);

/* The DN ends with a NUL. If it or the password is empty, nothing is sent, because servers take that as anonymous. */
enum ldap_outcome ldap_session_bind(struct ldap_session *session, struct bytes dn, struct bytes password);
enum ldap_outcome ldap_session_bind_anonymously(struct ldap_session *session);
/* True if there is an entry. Appends struct bytes, as from bytes_copy(), to `found`, which may be NULL. */
enum ldap_outcome ldap_session_search(struct ldap_session *session, const struct ldap_search *search,
                                      struct ring *found);
void ldap_texts_free(struct ring *texts);
/* Returns a copy, which is the same for DNs that differ only in spaces, escapes or the case of ASCII letters. */
struct bytes ldap_dn_key(struct bytes dn);
