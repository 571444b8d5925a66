#include "target.h"

#include <stdio.h>

#include "core/base/percent.h"
#include "driver.h"

static const struct driver *const drivers[] = {&amqp_driver, &amqp10_driver, &mqtt_driver, &stream_driver};

void target_print_schemes(void)
{
    for (size_t i = 0; i < LENGTH(drivers); i++)
        printf("  %s, %s\n", drivers[i]->scheme, drivers[i]->tls_scheme);
}

static bool set_part(char *part, size_t capacity, struct bytes text, const char *fallback)
{
    uint8_t space[PASSWORD_CAPACITY];
    struct bytes decoded;
    if (!percent_decode(text.size ? text : bytes_of(fallback), space, capacity - 1, &decoded))
        return false;
    snprintf(part, capacity, "%.*s", BYTES_ARGS(decoded));
    return true;
}

static struct bytes take_host(struct bytes *address)
{
    if (!bytes_start_with(*address, BYTES("[")))
        return bytes_take_word(address, ':');
    struct bytes host = bytes_skip(bytes_take_word(address, ']'), 1);
    bytes_take_word(address, ':');
    return host;
}

bool target_parse(struct target *target, struct bytes uri, struct error *err)
{
    struct bytes rest = uri, scheme = bytes_take_word(&rest, ':');
    for (size_t i = 0; i < LENGTH(drivers) && !target->driver; i++) {
        target->tls = bytes_equal(scheme, bytes_of(drivers[i]->tls_scheme));
        if (target->tls || bytes_equal(scheme, bytes_of(drivers[i]->scheme)))
            target->driver = drivers[i];
    }
    if (!target->driver || !bytes_start_with(rest, BYTES("//")))
        return FAIL(err, "the URI begins with no known scheme; see --help");

    rest = bytes_skip(rest, 2);
    struct bytes address = bytes_take_word(&rest, '/'), login = {0};
    if (address.size && memchr(address.data, '@', address.size))
        login = bytes_take_word(&address, '@');
    struct bytes user = bytes_take_word(&login, ':'), host = take_host(&address);
    bool valid = set_part(target->user, sizeof target->user, user, "guest") &&
                 set_part(target->password, sizeof target->password, login, "guest") &&
                 set_part(target->host, sizeof target->host, host, "localhost") &&
                 set_part(target->vhost, sizeof target->vhost, rest, "/") &&
                 set_part(target->port, sizeof target->port, address,
                          target->tls ? target->driver->tls_port : target->driver->port);
    return valid || FAIL(err, "a part of the URI is too long, or has a broken escape");
}
