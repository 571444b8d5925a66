#include "auth/oauth2/jwt.h"

#include <ctype.h>

#include "core/json/base64.h"

static const double LIFETIME_MAX = 100.0 * 365 * 24 * 3600;

bool jwt_has_form(struct bytes text)
{
    size_t dots = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        dots += byte == '.';
        if (!isalnum(byte) && byte != '-' && byte != '_' && byte != '.')
            return false;
    }
    return dots == 2;
}

/* With a repeated member, two readers could disagree on what a token says. */
static json_t *decode_object(struct bytes part)
{
    struct buffer text = {0};
    json_t *object = base64url_decode(&text, part) && text.size
                         ? json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, NULL)
                         : NULL;
    buffer_free(&text);
    if (json_is_object(object))
        return object;
    json_decref(object);
    return NULL;
}

bool jwt_parse(struct jwt *token, struct bytes text, struct error *err)
{
    *token = (struct jwt){0};
    /* A token that was read from a file often ends with that file's line end. */
    while (text.size && isspace(text.data[text.size - 1]))
        text.size--;
    if (text.size > JWT_SIZE_MAX)
        return error_set(err, ERROR_DENIED, "the token has more than %d bytes", JWT_SIZE_MAX);
    if (!jwt_has_form(text))
        return error_set(err, ERROR_DENIED, "the password is not a signed JSON Web Token");
    token->encoded_header = bytes_take_word(&text, '.');
    token->encoded_claims = bytes_take_word(&text, '.');
    token->signature = text;
    if (!(token->header = decode_object(token->encoded_header)) ||
        !(token->claims = decode_object(token->encoded_claims)))
        return error_set(err, ERROR_DENIED, "the token's header or payload is not a JSON object with distinct members");
    return !json_object_get(token->header, "crit") ||
           error_set(err, ERROR_DENIED, "the token's header has 'crit', and no extension is supported");
}

void jwt_free(struct jwt *token)
{
    json_decref(token->header);
    json_decref(token->claims);
    *token = (struct jwt){0};
}

bool jwt_check_times(const struct jwt *token, double now, uint64_t *lifetime, struct error *err)
{
    const json_t *end = json_object_get(token->claims, "exp"), *start = json_object_get(token->claims, "nbf");
    if (!json_is_number(end) || (start && !json_is_number(start)))
        return error_set(err, ERROR_DENIED, "the token has no number as its '%s'", json_is_number(end) ? "nbf" : "exp");
    double left = json_number_value(end) - now, early = json_number_value(start) - now;
    if (left <= 0)
        return error_set(err, ERROR_DENIED, "the token expired %.0f s ago", MIN(-left, LIFETIME_MAX));
    if (early > JWT_CLOCK_SKEW)
        return error_set(err, ERROR_DENIED, "the token is not valid for another %.0f s", MIN(early, LIFETIME_MAX));
    *lifetime = (uint64_t)(MIN(left, LIFETIME_MAX) * 1000);
    return true;
}
