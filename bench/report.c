#include "report.h"

#include <inttypes.h>
#include <sys/resource.h>

static const struct {
    const char *name;
    double fraction;
} percentiles[] = {{"p50", 0.5}, {"p95", 0.95}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}};

static double rate(uint64_t count, double seconds)
{
    return seconds > 0 ? (double)count / seconds : 0;
}

static double own_cpu_seconds(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void print_latencies(FILE *out, const char *name, const struct latencies *latencies)
{
    if (latencies_percentile(latencies, 1) == 0)
        return;
    fprintf(out, ", %s", name);
    for (size_t i = 0; i < LENGTH(percentiles); i++)
        fprintf(out, " %s %.2f", percentiles[i].name, latencies_percentile(latencies, percentiles[i].fraction) / 1000);
    fputs(" ms", out);
}

void report_line(FILE *out, const char *label, const struct period *period)
{
    const struct worker_stats *stats = &period->stats;
    fprintf(out, "%s: published %.0f/s, confirmed %.0f/s, consumed %.0f/s", label,
            rate(stats->published, period->producing_seconds), rate(stats->confirmed, period->producing_seconds),
            rate(stats->consumed, period->consuming_seconds));
    print_latencies(out, "confirm", &stats->confirm);
    print_latencies(out, "delivery", &stats->delivery);
    fputc('\n', out);
    fflush(out);
}

static void print_latencies_json(const char *name, const struct latencies *latencies)
{
    printf(", \"%s\": ", name);
    if (latencies_percentile(latencies, 1) == 0) {
        fputs("null", stdout);
        return;
    }
    for (size_t i = 0; i < LENGTH(percentiles); i++)
        printf("%s\"%s\": %.1f", i ? ", " : "{", percentiles[i].name,
               latencies_percentile(latencies, percentiles[i].fraction));
    putchar('}');
}

static void print_json(const struct period *period)
{
    const struct worker_stats *stats = &period->stats;
    printf("{\"published\": %" PRIu64 ", \"confirmed\": %" PRIu64 ", \"consumed\": %" PRIu64, stats->published,
           stats->confirmed, stats->consumed);
    printf(", \"producing_seconds\": %.3f, \"consuming_seconds\": %.3f, \"client_cpu_seconds\": %.3f",
           period->producing_seconds, period->consuming_seconds, own_cpu_seconds());
    printf(", \"published_per_second\": %.0f", rate(stats->published, period->producing_seconds));
    printf(", \"confirmed_per_second\": %.0f, \"consumed_per_second\": %.0f",
           rate(stats->confirmed, period->producing_seconds), rate(stats->consumed, period->consuming_seconds));
    print_latencies_json("confirm_latency_us", &stats->confirm);
    print_latencies_json("delivery_latency_us", &stats->delivery);
    puts("}");
}

void report_summary(const struct period *period, bool json)
{
    if (json) {
        print_json(period);
        return;
    }
    report_line(stdout, "overall", period);
    printf("%" PRIu64 " published and %" PRIu64 " confirmed in %.2f s, ", period->stats.published,
           period->stats.confirmed, period->producing_seconds);
    printf("%" PRIu64 " consumed in %.2f s, %.2f s of the client's CPU\n", period->stats.consumed,
           period->consuming_seconds, own_cpu_seconds());
}
