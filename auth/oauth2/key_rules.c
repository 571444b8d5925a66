#include "auth/oauth2/key_rules.h"

bool is_https_url(struct bytes text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] <= ' ')
            return false;
    return text.size > strlen(HTTPS_URL) && bytes_start_with(text, BYTES(HTTPS_URL));
}

static bool covers(const struct key_rule *rule, struct bytes name)
{
    for (struct bytes rest = bytes_of(rule->names); rest.size;) {
        struct bytes word = bytes_take_word(&rest, ' ');
        bool is_family = word.data[word.size - 1] == '.';
        if (is_family ? name.size > word.size && bytes_start_with(name, word) : bytes_equal(name, word))
            return true;
    }
    return false;
}

bool key_rules_check(const struct key_rule *rules, const char *family, const struct named_value *setting,
                     struct bytes name, struct error *err)
{
    while (rules->names && !covers(rules, name))
        rules++;
    if (!rules->names)
        return error_set(err, ERROR_SYNTAX, "%s%s is an unknown key", family, setting->name);
    if (!rules->values)
        return true;
    if (strcmp(rules->values, HTTPS_URL) == 0)
        return is_https_url(bytes_of(setting->value)) ||
               error_set(err, ERROR_SYNTAX, "%s%s: expected an address that begins with https://, not '%s'", family,
                         setting->name, setting->value);
    return bytes_has_word(bytes_of(rules->values), ' ', bytes_of(setting->value)) ||
           error_set(err, ERROR_SYNTAX, "%s%s: '%s' is not among the supported values (%s)", family, setting->name,
                     setting->value, rules->values);
}
