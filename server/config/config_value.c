#include "server/config/config_value.h"

#include <arpa/inet.h>

bool config_parse_boolean(struct bytes text, bool *value)
{
    *value = bytes_equal_any_case(text, "true");
    return *value || bytes_equal_any_case(text, "false");
}

bool config_parse_integer(struct bytes text, int64_t *value)
{
    uint64_t number;
    if (!bytes_to_u64(text, &number) || number > INT64_MAX)
        return false;
    *value = (int64_t)number;
    return true;
}

bool config_parse_decimal(struct bytes text, double *value)
{
    char digits[32] = {0}, *end;
    if (text.size == 0 || text.size >= sizeof digits)
        return false;
    put_bytes((uint8_t *)digits, text);
    *value = strtod(digits, &end);
    return strspn(digits, "0123456789.") == text.size && *end == '\0';
}

bool config_parse_host(struct bytes host, struct sockaddr_storage *address)
{
    bool bracketed = host.size >= 2 && host.data[0] == '[' && host.data[host.size - 1] == ']';
    if (bracketed)
        host = (struct bytes){host.data + 1, host.size - 2};
    else if (bytes_equal(host, BYTES("localhost")))
        host = BYTES("127.0.0.1");
    char text[INET6_ADDRSTRLEN] = {0};
    if (host.size >= sizeof text)
        return false;
    put_bytes((uint8_t *)text, host);

    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    *address = (struct sockaddr_storage){0};
    if (!bracketed && inet_pton(AF_INET, text, &v4.sin_addr) == 1)
        memcpy(address, &v4, sizeof v4);
    else if (inet_pton(AF_INET6, text, &v6.sin6_addr) == 1)
        memcpy(address, &v6, sizeof v6);
    return address->ss_family != AF_UNSPEC;
}

void config_set_port(struct sockaddr_storage *address, uint16_t port)
{
    static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port), "one place");
    put_u16((uint8_t *)address + offsetof(struct sockaddr_in, sin_port), port);
}

bool config_parse_address(struct bytes text, struct sockaddr_storage *address)
{
    const uint8_t *colon = text.size ? memrchr(text.data, ':', text.size) : NULL;
    struct bytes host = colon ? (struct bytes){text.data, (size_t)(colon - text.data)} : BYTES("::");
    int64_t port;
    if (!config_parse_integer(colon ? bytes_skip(text, host.size + 1) : text, &port) || port > UINT16_MAX ||
        !config_parse_host(host, address))
        return false;
    config_set_port(address, (uint16_t)port);
    return true;
}
