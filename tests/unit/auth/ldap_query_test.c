/* LDAP's query language, as far as it needs no server. */
#include "auth/ldap/evaluation.h"
#include "support/captured_log.h"
#include "support/literals.h"

static struct error err;

static enum ldap_outcome evaluate(const char *text, bool has_session)
{
    struct ldap_query *query;
    cr_assert(ldap_query_parse(bytes_of(text), &query, &err), "%s: %s", text, err.text);
    struct ldap_session session = {0};
    struct ldap_evaluation evaluation = {has_session ? &session : NULL,
                                         .variables = ldap_variables_of_user(BYTES("corp\\a.b"))};
    enum ldap_outcome outcome = ldap_evaluate(&evaluation, query);
    ldap_query_free(query);
    return outcome;
}

Test(ldap_query, forms_have_their_outcomes)
{
    static const struct {
        const char *text;
        enum ldap_outcome outcome;
    } cases[] = {
        {" % A comment\r\n{ 'constant' , true } . ", OUTCOME_TRUE},
        {"{'and', []}", OUTCOME_TRUE},
        {"{'or', []}", OUTCOME_FALSE},
        {"{'and', [{constant, true}, {'not', {constant, true}}]}", OUTCOME_FALSE},
        {"{'not', {for, [{ad_user, other, {constant, false}}]}}", OUTCOME_MISSING},
        {"{'or', [{for, []}, {for, [{ad_domain, <<\"corp\">>, {constant, true}}]}]}", OUTCOME_TRUE},
        {"{equals, \"${ad_user}\\s\" \"\\x41\\101\\\"\", {string, \"a.b AA\\\"\"}}", OUTCOME_TRUE},
        {"{equals, \"${vhost}\", \"${vhost}\"}", OUTCOME_FALSE},
        {"{match, \"a.b\", \"^${ad_user}$\"}", OUTCOME_TRUE},
        {"{match, \"axb\", \"^${ad_user}$\"}", OUTCOME_FALSE},
        {"{'not', {match, \"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!\", \"^(a+)+$\"}}", OUTCOME_ERROR},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        cr_expect_eq(evaluate(cases[i].text, true), cases[i].outcome, "%s", cases[i].text);
}

Test(ldap_query, without_a_server_only_what_does_not_depend_on_one_is_decided)
{
    cr_assert_eq(evaluate("{'or', [{exists, \"a=b\"}, {constant, true}]}", false), OUTCOME_TRUE);
    cr_assert_eq(evaluate("{'or', [{exists, \"a=b\"}, {constant, false}]}", false), OUTCOME_ERROR);
    cr_assert_eq(evaluate("{'not', {exists, \"a=b\"}}", false), OUTCOME_ERROR);
}

Test(ldap_query, an_error_says_what_and_where)
{
    static const char *const cases[][2] = {
        {"", "line 1, column 1 of the query: expected '{'"},
        {"{'or',\n [{constant, yes}]}", "line 2, column 17 of the query: expected true or false, not 'yes'"},
        {"{string, \"a\"}", "expected a query that is true or false, not 'string'"},
        {"{exists, \"a}", "a quote is not closed"},
        {"{exists, \"a\\0\"}", "this escape is not supported"},
        {"{exists, \"${user}\"}", "there is no variable ${user}"},
        {"{in_group, \"a\", \"b)(c\"}", "not the name of an attribute"},
        {"{match, \"a\", \"(\"}", "invalid regular expression"},
        {"{constant, true}}", "there is text after its end"},
    };
    struct ldap_query *query;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_assert_not(ldap_query_parse(bytes_of(cases[i][0]), &query, &err), "%s", cases[i][0]);
        assert_contains(err.text, "%s", cases[i][1]);
    }
    struct buffer deep = {0};
    for (unsigned i = 0; i < 100000; i++)
        buffer_format(&deep, "{for, [{name, a, ");
    cr_assert_not(ldap_query_parse(literal_keep(&deep), &query, &err));
    assert_contains(err.text, "nested more than 32 deep");
}

Test(ldap_template, a_name_is_escaped_only_inside_a_dn)
{
    static const char *const cases[][2] = {
        {"cn=${username},dc=a", "cn=\\20a\\2Cb=\\5C\\2B\\00\\20,dc=a"},
        {"cn=x,${user_dn}", "cn=x,cn=a,dc=b"},
    };
    struct ldap_variables variables = ldap_variables_of_user(BYTES(" a,b=\\+\0 "));
    ldap_variables_set(&variables, VARIABLE_USER_DN, BYTES("cn=a,dc=b"));
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct bytes filled = ldap_template_fill(bytes_of(cases[i][0]), &variables, ESCAPE_FOR_DN);
        assert_bytes(filled, bytes_of(cases[i][1]));
        bytes_free(filled);
    }
    struct bytes whole = ldap_template_fill(BYTES("${username}"), &variables, ESCAPE_FOR_DN);
    assert_bytes(whole, variables.values[VARIABLE_USERNAME]);
    bytes_free(whole);
}
