/* The targets for the back ends that ask a server: their answers, and LDAP's queries. */
#include <sys/socket.h>
#include <unistd.h>

#include "auth/http_backend.h"
#include "auth/ldap/evaluation.h"
#include "auth/ldap/exchange.h"
#include "core/base/named_value.h"
#include "fuzz/fuzz.h"

static void check_outcome(struct auth_call *call, enum verdict verdict, const struct error *cause)
{
    struct bytes tags = call->identity.tags;
    cr_assert(verdict != VERDICT_UNKNOWN && (verdict == VERDICT_ALLOWED || *cause->text));
    cr_assert(!call->is_login || (verdict == VERDICT_ALLOWED) == (call->identity.name.size > 0));
    cr_assert(bytes_utf8_prefix(tags) == tags.size && !bytes_has_word(tags, ' ', BYTES("")));
}

/* ---- HTTP ---- */

static void run_http_answer(struct bytes input)
{
    struct scanner in = scanner_of(input);
    int status = scan_u16(&in);
    for (int is_login = 0; is_login < 2; is_login++) {
        struct auth_call call = {is_login, .login.name = BYTES("ann")};
        struct error cause = {0};
        enum verdict verdict = http_backend_read_answer(&call, status, in.rest, &cause);
        check_outcome(&call, verdict, &cause);
        cr_assert(verdict == VERDICT_FAILED || status == 200 || status == 201);
        user_identity_free(&call.identity);
    }
}

static void seed_http_answer(void)
{
    static const char *const bodies[] = {"allow", "\xEF\xBB\xBF ALLOW management  \xC3\xA9\r\n", "deny because"};
    for (size_t i = 0; i < LENGTH(bodies); i++)
        fuzz_seed_bytes(pack("2t", 200, bodies[i]));
}

const struct fuzz_target fuzz_http_answer = {"http_answer", run_http_answer, seed_http_answer, false};

/* ---- LDAP ---- */

static const char tag_queries[] =
    "[{a, {in_group_nested, \"cn=top\", \"member\", onelevel}}, % A comment\n"
    " {'b', {'and', [{match, {attribute, \"${user_dn}\", \"l\"}, {attribute, \"cn=x\", \"st\"}},\n"
    "  {'not', {equals, {string, \"\\x41${ad_user}\" \"b\"}, <<\"c\">>}}, {in_group, \"cn=${username}\"}]}}].";

/* The server has sent `input`, and then has stopped sending. Returns its end of the connection. */
static int open_session(struct ldap_session *session, struct bytes input)
{
    int ends[2];
    cr_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    cr_assert(!input.size || write(ends[1], input.data, input.size) == (ssize_t)input.size);
    shutdown(ends[1], SHUT_WR);
    *session = (struct ldap_session){.transport = {ends[0], .interrupt = -1}};
    ldap_session_prepare();
    ldap_transport_begin(&session->transport, 0);
    cr_assert(ldap_session_open(session));
    return ends[1];
}

static enum verdict log_in(struct bytes input)
{
    static const char *const keys[][2] = {{"servers.1", "unused.invalid"},
                                          {"dn_lookup_attribute", "mail"},
                                          {"dn_lookup_base", "dc=a"},
                                          {"dn_lookup_bind", "anon"},
                                          {"queries.tags", tag_queries}};
    struct ring values = RING_OF(struct named_value);
    for (size_t i = 0; i < LENGTH(keys); i++)
        named_values_add(&values, bytes_of(keys[i][0]), bytes_of(keys[i][1]));
    struct ldap_settings settings;
    struct ldap_session session;
    cr_assert(ldap_settings_read(&settings, &values, &session.cause));
    int server = open_session(&session, input);
    struct auth_call call = {true, .login = {BYTES("ann"), .password = BYTES("secret")}};
    enum verdict verdict = ldap_exchange(&settings, &session, &call);
    check_outcome(&call, verdict, &session.cause);
    user_identity_free(&call.identity);
    ldap_session_close(&session);
    close(server);
    ldap_settings_free(&settings);
    named_values_clear(&values);
    return verdict;
}

static void run_ldap_answer(struct bytes input)
{
    log_in(input);
}

static struct bytes element(int tag, struct bytes content)
{
    return pack("11r", tag, (int)content.size, content);
}

static void add_message(struct buffer *out, int id, int tag, struct bytes content)
{
    buffer_add(out, element(0x30, pack("111r", 2, 1, id, element(tag, content))));
}

/* The answers of a login that gets both tags. Each request has one result, and a search perhaps an entry before it. */
static void seed_ldap_answer(void)
{
    enum { BOUND = 0x61, ENTRY = 0x64, DONE = 0x65, REFERENCE = 0x73 };
    static const char *const entries[] = {NULL, "cn=ann", NULL, "cn=Mid\\2C", "CN=top", "cn=ann", "cn=x", "cn=ann"};
    struct bytes values = element(0x31, pack("1s1s", 4, "^a+$", 4, "aa"));
    struct bytes attributes = element(0x30, element(0x30, pack("1sr", 4, "l", values)));
    struct buffer answers = {0};
    for (int i = 0; i < (int)LENGTH(entries); i++) {
        if (entries[i]) {
            add_message(&answers, i + 1, REFERENCE, pack("1s", 4, "ldap://far.invalid"));
            add_message(&answers, i + 1, ENTRY, pack("1sr", 4, entries[i], attributes));
        }
        add_message(&answers, i + 1, entries[i] ? DONE : BOUND, BYTES("\x0A\1\0\4\0\4\0"));
    }
    cr_assert(log_in(buffer_bytes(&answers)) == VERDICT_ALLOWED);
    fuzz_seed(&answers);
}

const struct fuzz_target fuzz_ldap_answer = {"ldap_answer", run_ldap_answer, seed_ldap_answer, false};

static void run_ldap_query(struct bytes input)
{
    struct ldap_query *query;
    struct error err;
    if (!ldap_query_parse(input, &query, &err) && !ldap_query_parse_tags(input, &query, &err)) {
        cr_assert(!query && strstr(err.text, "of the query: "));
        return;
    }
    struct ldap_session session;
    int server = open_session(&session, BYTES(""));
    struct ldap_evaluation evaluation = {.group_base = "dc=a", .variables = ldap_variables_of_user(BYTES("a\\b"))};
    ldap_variables_set(&evaluation.variables, VARIABLE_USER_DN, BYTES("cn=b"));
    for (const struct ldap_query *next = query; next; next = next->next) {
        evaluation.session = NULL;
        enum ldap_outcome at_once = ldap_evaluate(&evaluation, next);
        evaluation.session = &session;
        enum ldap_outcome asked = ldap_evaluate(&evaluation, next);
        cr_assert(at_once == OUTCOME_ERROR || at_once == asked);
    }
    ldap_session_close(&session);
    close(server);
    ldap_query_free(query);
}

static void seed_ldap_query(void)
{
    fuzz_seed_bytes(bytes_of(tag_queries));
    fuzz_seed_bytes(BYTES("{for, [{ad_user, b, {'or', [{match, \"a\", \"^${username}\\\\.\"}, {constant, false}]}},"
                          "{name, <<\"q\">>, {exists, \"\\101=b\"}}]}"));
}

const struct fuzz_target fuzz_ldap_query = {"ldap_query", run_ldap_query, seed_ldap_query, false};
