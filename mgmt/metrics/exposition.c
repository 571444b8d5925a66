#include "mgmt/metrics/exposition.h"

static bool is_wanted(const struct exposition *to, const char *families)
{
    for (struct bytes rest = bytes_of(families); rest.size;)
        if (bytes_has_word(to->families, ' ', bytes_take_word(&rest, ' ')))
            return true;
    return !to->families.data;
}

void exposition_add_head(const struct exposition *to, const char *name, const char *type, const char *help)
{
    buffer_format(to->out, "# HELP %s%s %s\n# TYPE %s%s %s\n", to->prefix, name, help, to->prefix, name, type);
}

bool exposition_begin(const struct exposition *to, const char *name, const char *families, const char *help)
{
    const char *last = strrchr(name, '_');
    bool wanted = is_wanted(to, families);
    if (wanted)
        exposition_add_head(to, name, last && strcmp(last, "_total") == 0 ? "counter" : "gauge", help);
    return wanted;
}

void exposition_add_label(struct buffer *labels, const char *name, struct bytes value)
{
    buffer_format(labels, "%s%s=\"", labels->size ? "," : "", name);
    while (value.size) {
        size_t plain = 0;
        while (plain < value.size && value.data[plain] != '"' && value.data[plain] != '\\' && value.data[plain] != '\n')
            plain++;
        buffer_add_text(labels, (struct bytes){value.data, plain});
        if (plain < value.size)
            buffer_format(labels, "\\%c", value.data[plain] == '\n' ? 'n' : value.data[plain]);
        value = bytes_skip(value, MIN(plain + 1, value.size));
    }
    buffer_add_u8(labels, '"');
}

void exposition_add_sample(const struct exposition *to, const char *name, struct bytes labels, uint64_t value)
{
    buffer_format(to->out, "%s%s%s", to->prefix, name, labels.size ? "{" : "");
    buffer_add(to->out, labels);
    buffer_format(to->out, "%s %" PRIu64 "\n", labels.size ? "}" : "", value);
}

void exposition_add_single(const struct exposition *to, const char *name, const char *families, const char *help,
                           uint64_t value)
{
    if (exposition_begin(to, name, families, help))
        exposition_add_sample(to, name, BYTES(""), value);
}

void exposition_add_real(const struct exposition *to, const char *name, struct bytes labels, double value)
{
    buffer_format(to->out, "%s%s%s%.*s%s %g\n", to->prefix, name, labels.size ? "{" : "", BYTES_ARGS(labels),
                  labels.size ? "}" : "", value);
}

void exposition_add_histogram(const struct exposition *to, const char *name, const char *help,
                              const struct histogram *histogram)
{
    exposition_add_head(to, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUND_COUNT; i++) {
        char bound[16] = "+Inf";
        if (i < HISTOGRAM_BOUND_COUNT)
            snprintf(bound, sizeof bound, "%g", (double)histogram_bounds[i] / 1e6);
        count += histogram->counts[i];
        buffer_format(to->out, "%s%s_bucket{le=\"%s\"} %" PRIu64 "\n", to->prefix, name, bound, count);
    }
    buffer_format(to->out, "%s%s_sum %.6f\n%s%s_count %" PRIu64 "\n", to->prefix, name, (double)histogram->total / 1e6,
                  to->prefix, name, count);
}
