#include "auth/ldap/template.h"

#include <ctype.h>

void ldap_variables_set(struct ldap_variables *variables, enum ldap_variable variable, struct bytes value)
{
    variables->values[variable] = value.data ? value : BYTES("");
}

struct ldap_variables ldap_variables_of_user(struct bytes name)
{
    struct ldap_variables variables = {0};
    ldap_variables_set(&variables, VARIABLE_USERNAME, name);
    struct bytes domain = bytes_take_word(&name, '\\');
    if (domain.size && name.size) {
        ldap_variables_set(&variables, VARIABLE_AD_DOMAIN, domain);
        ldap_variables_set(&variables, VARIABLE_AD_USER, name);
    }
    return variables;
}

enum ldap_variable ldap_variable_find(struct bytes name)
{
    static const char *const names[VARIABLE_COUNT + 1] = {"username",    "ad_domain", "ad_user", "user_dn",
                                                          "vhost",       "resource",  "name",    "permission",
                                                          "routing_key", "client_id"};
    if (bytes_start_with(name, BYTES("variable_map.")))
        name = bytes_skip(name, strlen("variable_map."));
    int index = bytes_find_word(names, name);
    return index < 0 ? VARIABLE_COUNT : (enum ldap_variable)index;
}

/* Consumes the text up to the next variable, and that. The name has NULL data if there is none. */
static struct bytes take_literal(struct bytes *rest, struct bytes *name)
{
    struct bytes literal = *rest;
    const uint8_t *start = memmem(literal.data, literal.size, "${", 2);
    literal.size = start ? (size_t)(start - literal.data) : literal.size;
    *rest = bytes_skip(*rest, literal.size + (start ? 2 : 0));
    *name = start ? bytes_take_word(rest, '}') : (struct bytes){0};
    return literal;
}

bool ldap_template_check(struct bytes template, enum ldap_variable end, struct error *err)
{
    for (struct bytes name; template.size;) {
        take_literal(&template, &name);
        if (name.data && ldap_variable_find(name) >= end)
            return error_set(err, ERROR_SYNTAX, "there is no variable ${%.*s} here", BYTES_ARGS(name));
    }
    return true;
}

static void add_value(struct buffer *out, struct bytes value, enum ldap_escaping escaping)
{
    for (size_t i = 0; i < value.size; i++) {
        uint8_t byte = value.data[i];
        bool is_at_edge = i == 0 || i == value.size - 1;
        if (escaping == ESCAPE_FOR_PATTERN && !isalpha(byte))
            buffer_format(out, "\\x%02X", byte);
        else if (escaping == ESCAPE_FOR_DN &&
                 (iscntrl(byte) || strchr("\"#+,;<>\\", byte) || (byte == ' ' && is_at_edge)))
            buffer_format(out, "\\%02X", byte);
        else
            buffer_add_u8(out, byte);
    }
}

struct bytes ldap_template_fill(struct bytes template, const struct ldap_variables *variables,
                                enum ldap_escaping escaping)
{
    if (escaping == ESCAPE_FOR_DN && !memchr(template.data, '=', template.size) &&
        !memchr(template.data, ',', template.size))
        escaping = ESCAPE_NOTHING;
    struct buffer out = {0};
    bool is_whole = true;
    for (struct bytes name; is_whole && template.size;) {
        buffer_add(&out, take_literal(&template, &name));
        if (!name.data)
            break;
        enum ldap_variable variable = ldap_variable_find(name);
        is_whole = variable < VARIABLE_COUNT && variables->values[variable].data;
        if (is_whole)
            add_value(&out, variables->values[variable],
                      variable == VARIABLE_USER_DN && escaping == ESCAPE_FOR_DN ? ESCAPE_NOTHING : escaping);
    }
    struct bytes filled = is_whole ? bytes_copy(buffer_bytes(&out)) : (struct bytes){0};
    buffer_free(&out);
    return filled;
}
