/* exchange.h: the binds and searches that answer one call. A user's context holds the DN, and also the password if the
 * queries run as the user. Threading: that of the session. */
#pragma once

#include "auth/backend.h"
#include "auth/ldap/session.h"
#include "auth/ldap/settings.h"

/* Fills the identity of a login that it allows, and otherwise the session's cause. */
enum verdict ldap_exchange(const struct ldap_settings *settings, struct ldap_session *session, struct auth_call *call);
/* VERDICT_UNKNOWN unless the query's outcome is clear without a server. Any thread may call this. */
enum verdict ldap_decide(const struct ldap_settings *settings, const struct user_identity *identity,
                         const struct access_question *question);
struct bytes ldap_dn_of(const struct user_identity *identity);
