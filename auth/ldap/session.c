#include "auth/ldap/session.h"

#include <ctype.h>
#include <errno.h>
#include <openldap.h>

#define NOT_LDAP "its answer is not valid LDAP"

/* ---- libldap's way to the transport ---- */

static int attach(Sockbuf_IO_Desc *layer, void *session)
{
    layer->sbiod_pvt = session;
    return 0;
}

/* Told that data is ready, libldap reads at once, and never waits on the socket. */
static int control(Sockbuf_IO_Desc *layer, int option, void *argument)
{
    return option == LBER_SB_OPT_DATA_READY;
}

static ber_slen_t result_of(size_t count)
{
    errno = count ? 0 : EIO;
    return count ? (ber_slen_t)count : -1;
}

/* It gets only the message that receive() has checked. */
static ber_slen_t read_bytes(Sockbuf_IO_Desc *layer, void *data, ber_len_t size)
{
    struct ldap_session *session = layer->sbiod_pvt;
    size = MIN(size, session->unread.size);
    put_bytes(data, (struct bytes){session->unread.data, size});
    session->unread = bytes_skip(session->unread, size);
    return result_of(size);
}

static ber_slen_t write_bytes(Sockbuf_IO_Desc *layer, void *data, ber_len_t size)
{
    struct ldap_session *session = layer->sbiod_pvt;
    return result_of(ldap_transport_write(&session->transport, data, size));
}

/* The library sets up its globals at the first call, without a lock. */
void ldap_session_prepare(void)
{
    ldap_get_option(NULL, LDAP_OPT_PROTOCOL_VERSION, &(int){0});
}

bool ldap_session_open(struct ldap_session *session)
{
    static Sockbuf_IO io = {attach, .sbi_ctrl = control, .sbi_read = read_bytes, .sbi_write = write_bytes};
    int code = ldap_init_fd(session->transport.descriptor, LDAP_PROTO_EXT, NULL, &session->handle);
    if (code != LDAP_SUCCESS)
        return ldap_transport_fail(&session->transport, "%s", ldap_err2string(code));
    Sockbuf *socket;
    ldap_get_option(session->handle, LDAP_OPT_SOCKBUF, &socket);
    ber_sockbuf_add_io(socket, &io, LBER_SBIOD_LEVEL_PROVIDER, session);
    /* These replace whatever ldap.conf and the environment have set. */
    ldap_set_option(session->handle, LDAP_OPT_PROTOCOL_VERSION, &(int){LDAP_VERSION3});
    ldap_set_option(session->handle, LDAP_OPT_REFERRALS, LDAP_OPT_OFF);
    ldap_set_option(session->handle, LDAP_OPT_DEREF, &(int){LDAP_DEREF_NEVER});
    ldap_set_option(session->handle, LDAP_OPT_TIMELIMIT, &(int){LDAP_NO_LIMIT});
    ldap_set_option(session->handle, LDAP_OPT_TIMEOUT, &(struct timeval){.tv_sec = -1});
    return true;
}

void ldap_session_close(struct ldap_session *session)
{
    session->transport.deadline = 0;
    if (session->handle)
        ldap_unbind_ext(session->handle, NULL, NULL);
    session->handle = NULL;
    ldap_transport_close(&session->transport);
}

/* ---- Requests ---- */

static enum ldap_outcome fail(struct ldap_session *session, const char *cause)
{
    ldap_transport_fail(&session->transport, "%s", cause);
    session->cause = session->transport.fault;
    return OUTCOME_ERROR;
}

static bool read_message(struct ldap_transport *transport, struct buffer *out)
{
    enum { HEAD_SIZE = 2, LONG_FORM = 0x80, LENGTH_SIZE_MAX = 4 };
    if (!ldap_transport_read(transport, out, HEAD_SIZE))
        return false;
    size_t size = out->data[1], length_size = size & LONG_FORM ? size - LONG_FORM : 0;
    if (out->data[0] != LBER_SEQUENCE || size == LONG_FORM || length_size > LENGTH_SIZE_MAX)
        return ldap_transport_fail(transport, NOT_LDAP);
    if (!ldap_transport_read(transport, out, length_size))
        return false;
    for (size_t i = 0; i < length_size; i++)
        size = (i ? size << 8 : 0) | out->data[HEAD_SIZE + i];
    return ldap_transport_read(transport, out, size);
}

/* libldap leaks memory for a message that answers no request or has no body, so it is shown none. */
static bool check_id(struct ldap_transport *transport, const struct buffer *message, int id)
{
    BerElement *reader = xcheck(ber_init(&(struct berval){message->size, (char *)message->data}));
    ber_int_t answered = 0;
    bool has_id =
        ber_scanf(reader, "{i", &answered) != LBER_ERROR && ber_peek_tag(reader, &(ber_len_t){0}) != LBER_ERROR;
    ber_free(reader, 1);
    if (has_id && answered == LDAP_RES_UNSOLICITED)
        return ldap_transport_fail(transport, "the server is closing the connection");
    return (has_id && answered == id) || ldap_transport_fail(transport, NOT_LDAP);
}

/* Returns the message's type, or -1. */
static int receive(struct ldap_session *session, int id, LDAPMessage **message)
{
    struct buffer input = {0};
    int type = -1;
    *message = NULL;
    if (read_message(&session->transport, &input) && check_id(&session->transport, &input, id)) {
        session->unread = buffer_bytes(&input);
        type = ldap_result(session->handle, id, LDAP_MSG_ONE, NULL, message);
        session->unread = (struct bytes){0};
    }
    buffer_free(&input);
    return type;
}

/* Frees the message, and returns its result code. A negative one means that the session has ended. The server's own
 * text is left out of the cause, because it may repeat what was sent. */
static int take_result(struct ldap_session *session, LDAPMessage *message, int type)
{
    int code = -1;
    if (!message || ldap_msgtype(message) != type ||
        ldap_parse_result(session->handle, message, &code, NULL, NULL, NULL, NULL, 0) != LDAP_SUCCESS)
        code = -1;
    ldap_msgfree(message);
    if (code >= 0 && code != LDAP_BUSY && code != LDAP_UNAVAILABLE)
        return code;
    fail(session, code < 0 ? NOT_LDAP : ldap_err2string(code));
    return -1;
}

/* Takes what the call that sent the request has returned. */
static int await_result(struct ldap_session *session, int sent, int id, int type)
{
    LDAPMessage *message = NULL;
    if (sent == LDAP_SUCCESS)
        receive(session, id, &message);
    return take_result(session, message, type);
}

bool ldap_session_start_tls(struct ldap_session *session, const struct tls_context *context)
{
    int id = 0, sent = ldap_extended_operation(session->handle, LDAP_EXOP_START_TLS, NULL, NULL, NULL, &id);
    int code = await_result(session, sent, id, LDAP_RES_EXTENDED);
    if (code != LDAP_SUCCESS)
        return ldap_transport_fail(&session->transport, "it has refused StartTLS: %s", ldap_err2string(code));
    return ldap_transport_start_tls(&session->transport, context);
}

static enum ldap_outcome send_bind(struct ldap_session *session, const char *dn, struct bytes password)
{
    /* libldap would open a connection of its own in place of one that has ended. */
    if (session->transport.fault.code)
        return fail(session, "");
    struct berval secret = {password.size, (char *)password.data};
    int id = 0, sent = ldap_sasl_bind(session->handle, dn, LDAP_SASL_SIMPLE, &secret, NULL, NULL, &id);
    int code = await_result(session, sent, id, LDAP_RES_BIND);
    if (code <= LDAP_SUCCESS)
        return code == LDAP_SUCCESS ? OUTCOME_TRUE : OUTCOME_ERROR;
    if (code == LDAP_INVALID_CREDENTIALS || code == LDAP_INVALID_DN_SYNTAX || code == LDAP_NO_SUCH_OBJECT) {
        error_format(&session->cause, ERROR_DENIED, "invalid credentials");
        return OUTCOME_FALSE;
    }
    error_format(&session->cause, ERROR_UNAVAILABLE, "the bind has failed: %s", ldap_err2string(code));
    return OUTCOME_ERROR;
}

static bool has_nul(struct bytes text)
{
    return strlen((const char *)text.data) != text.size;
}

enum ldap_outcome ldap_session_bind(struct ldap_session *session, struct bytes dn, struct bytes password)
{
    if (dn.size && password.size && !has_nul(dn))
        return send_bind(session, (const char *)dn.data, password);
    error_format(&session->cause, ERROR_DENIED, password.size ? "the name is not valid" : "the password is empty");
    return OUTCOME_FALSE;
}

enum ldap_outcome ldap_session_bind_anonymously(struct ldap_session *session)
{
    return send_bind(session, "", BYTES(""));
}

static char *filter_of(const struct ldap_search *search)
{
    struct berval value = {search->value.size, (char *)search->value.data}, escaped = {0};
    if (!search->attribute)
        return xstrdup("(objectClass=*)");
    if (ldap_bv2escaped_filter_value(&value, &escaped) != 0)
        xcheck(NULL);
    char *filter = xformat("(%s=%s)", search->attribute, escaped.bv_val ? escaped.bv_val : "");
    ber_memfree(escaped.bv_val);
    return filter;
}

static int send_search(struct ldap_session *session, const struct ldap_search *search, int *id)
{
    static const int scopes[] = {LDAP_SCOPE_BASE, LDAP_SCOPE_ONELEVEL, LDAP_SCOPE_SUBTREE};
    char *attributes[] = {(char *)(search->wanted ? search->wanted : LDAP_NO_ATTRS), NULL}, *filter = filter_of(search);
    int sent = ldap_search_ext(session->handle, (const char *)search->base.data, scopes[search->scope], filter,
                               attributes, 0, NULL, NULL, NULL, LDAP_NO_LIMIT, id);
    free(filter);
    return sent;
}

static void add_text(struct ring *texts, struct berval text)
{
    if (texts)
        RING_PUSH(texts, struct bytes) = bytes_copy((struct bytes){(const uint8_t *)text.bv_val, text.bv_len});
}

/* Every attribute counts as the wanted one, since a server may answer with another of its names. */
static bool collect(struct ldap_session *session, LDAPMessage *entry, bool wants_values, struct ring *found)
{
    BerElement *rest = NULL;
    struct berval name, *values = NULL;
    int code = ldap_get_dn_ber(session->handle, entry, &rest, &name);
    if (code == LDAP_SUCCESS && !wants_values)
        add_text(found, name);
    while (code == LDAP_SUCCESS && wants_values &&
           (code = ldap_get_attribute_ber(session->handle, entry, rest, &name, &values)) == LDAP_SUCCESS &&
           name.bv_val) {
        for (const struct berval *value = values; value && value->bv_val; value++)
            add_text(found, *value);
        ber_memfree(values);
        values = NULL;
    }
    ber_free(rest, 0);
    return code == LDAP_SUCCESS;
}

enum ldap_outcome ldap_session_search(struct ldap_session *session, const struct ldap_search *search,
                                      struct ring *found)
{
    if (session->transport.fault.code)
        return fail(session, "");
    int id = 0, code = has_nul(search->base) ? LDAP_INVALID_DN_SYNTAX : send_search(session, search, &id);
    bool has_entry = false;
    if (code == LDAP_SUCCESS) {
        LDAPMessage *message;
        for (int type;
             (type = receive(session, id, &message)) == LDAP_RES_SEARCH_ENTRY || type == LDAP_RES_SEARCH_REFERENCE;) {
            has_entry |= type == LDAP_RES_SEARCH_ENTRY;
            if (type == LDAP_RES_SEARCH_ENTRY && !collect(session, message, search->wanted != NULL, found))
                fail(session, "its answer has a damaged entry");
            ldap_msgfree(message);
        }
        code = take_result(session, message, LDAP_RES_SEARCH_RESULT);
    }
    if (code < 0)
        return fail(session, ldap_err2string(code));
    if (code == LDAP_SUCCESS)
        return has_entry ? OUTCOME_TRUE : OUTCOME_FALSE;
    error_format(&session->cause, ERROR_UNAVAILABLE, "a search has failed: %s%s", ldap_err2string(code),
                 code == LDAP_REFERRAL ? ", which is not followed" : "");
    return code == LDAP_NO_SUCH_OBJECT || code == LDAP_INVALID_DN_SYNTAX ? OUTCOME_MISSING : OUTCOME_ERROR;
}

void ldap_texts_free(struct ring *texts)
{
    RING_EACH (text, texts, struct bytes)
        bytes_free(*text);
    ring_free(texts);
}

struct bytes ldap_dn_key(struct bytes dn)
{
    char *normal = NULL;
    if (!has_nul(dn))
        ldap_dn_normalize((const char *)dn.data, LDAP_DN_FORMAT_LDAP, &normal, LDAP_DN_FORMAT_LDAPV3);
    struct bytes key = bytes_copy(normal ? bytes_of(normal) : dn);
    ldap_memfree(normal);
    for (size_t i = 0; i < key.size; i++)
        ((uint8_t *)key.data)[i] = (uint8_t)tolower(key.data[i]);
    return key;
}
