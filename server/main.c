#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "core/base/log_file.h"
#include "core/base/logger.h"
#include "server/data_check.h"
#include "server/recovery.h"
#include "server/server.h"
#include "server/trial.h"

enum { EXIT_DAMAGED = 1, EXIT_USAGE = 2, EXIT_UNCHECKED = 3 };

static const char usage[] =
    "Usage: leveret [--data-dir DIR] [--config FILE]\n"
    "               [--check-config | --check-data [--salvage] | --force-standalone]\n"
    "\n"
    "Runs the broker in the foreground until SIGTERM, and logs to standard error.\n"
    "\n"
    "  --data-dir DIR  where queues and users are kept (default: $LEVERET_DATA_DIR, or ./data)\n"
    "  --config FILE   settings, in the syntax of rabbitmq.conf (default: $RABBITMQ_CONFIG_FILE);\n"
    "                  conf.d/*.conf beside it is read too\n"
    "  --check-config  check the settings and the files that they name, and exit\n"
    "  --check-data    read all of the data directory, report any damage, and exit:\n"
    "                  with 0 if there is none, 1 if there is, 3 if it cannot be checked\n"
    "  --salvage       with --check-data: keep what is readable, and move the rest to DIR/damaged\n"
    "  --force-standalone\n"
    "                  as a last resort, turn the data of one node into a cluster of one, and exit\n"
    "  --version       print the version\n"
    "  --help          print this\n";

struct arguments {
    const char *data_directory, *config_path;
    bool only_check, checks_data, salvages, forces_standalone;
};

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* Exits unless the broker is to run. */
static struct arguments parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"data-dir", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"check-config", no_argument, NULL, 'k'},
        {"version", no_argument, NULL, 'v'},
        {"check-data", no_argument, NULL, 'D'},
        {"salvage", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {"force-standalone", no_argument, NULL, 'F'},
        {0},
    };
    struct arguments arguments = {.data_directory = variable("LEVERET_DATA_DIR", "data"),
                                  .config_path = variable("RABBITMQ_CONFIG_FILE", NULL)};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'd') {
            arguments.data_directory = optarg;
        } else if (option == 'c') {
            arguments.config_path = optarg;
        } else if (option == 'k') {
            arguments.only_check = true;
        } else if (option == 'D') {
            arguments.checks_data = true;
        } else if (option == 'F') {
            arguments.forces_standalone = true;
        } else if (option == 's') {
            arguments.salvages = true;
        } else {
            bool asked = option == 'v' || option == 'h';
            fputs(option == 'v' ? "leveret " LEVERET_VERSION "\n" : usage, asked ? stdout : stderr);
            exit(asked ? EXIT_SUCCESS : EXIT_USAGE);
        }
    }
    if (optind < argc) {
        fprintf(stderr, "leveret: unexpected argument '%s'\n%s", argv[optind], usage);
        exit(EXIT_USAGE);
    }
    if (arguments.checks_data ? arguments.only_check : arguments.salvages) {
        fprintf(stderr, "leveret: --salvage needs --check-data, which cannot go with --check-config\n%s", usage);
        exit(EXIT_USAGE);
    }
    if (arguments.forces_standalone && (arguments.only_check || arguments.checks_data)) {
        fprintf(stderr, "leveret: --force-standalone changes the data, and cannot go with a check\n%s", usage);
        exit(EXIT_USAGE);
    }
    return arguments;
}

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Entries and buffers of some hundred KiB come and go all the time. By default each would be mapped afresh, or
     * trimmed off the heap, and paid for in page faults. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 8 * MIB);
}

/* Standard error is turned off only if the file can take its place. */
static void open_log(const struct log_config *log)
{
    struct error err;
    bool has_file =
        log->file && log_file_open(log->file, (uint64_t)log->rotation_size, (unsigned)log->rotation_count, &err);
    if (log->file && !has_file)
        logger_error("%s", err.text);
    logger_configure(LOGGER_CONSOLE, has_file && !log->console ? LOGGER_NONE : (enum logger_level)log->console_level,
                     log->console_as_json);
    logger_configure(LOGGER_FILE, has_file ? (enum logger_level)log->file_level : LOGGER_NONE, log->file_as_json);
}

static const char *summary_of(const struct data_check *check)
{
    if (check->forces_standalone)
        return "This directory is now a cluster of one. Old nodes can join it only with an empty data directory.";
    if (!check->found_damage)
        return "No damage was found.";
    return check->salvages ? "The data directory has been salvaged. What it replaced is in " DISK_DAMAGED_DIRECTORY "/."
                           : "The data directory is damaged. With --salvage, all but the above is kept.";
}

static int check_data(const struct arguments *arguments)
{
    struct config config;
    struct error err;
    config_init(&config);
    bool ok = config_load(&config, arguments->config_path, &err);
    struct data_check check = recovery_check_for(&config);
    check.forces_standalone = arguments->forces_standalone;
    check.salvages = arguments->salvages || check.forces_standalone;
    ok = ok && data_check_directory(&check, arguments->data_directory, &err);
    config_free(&config);
    if (check.report.size)
        fwrite(check.report.data, 1, check.report.size, stdout);
    buffer_free(&check.report);
    if (!ok) {
        fprintf(stderr, "leveret: cannot %s %s: %s\n", check.salvages ? "salvage" : "check", arguments->data_directory,
                err.text);
        return EXIT_UNCHECKED;
    }
    puts(summary_of(&check));
    return check.found_damage && !check.salvages ? EXIT_DAMAGED : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct arguments arguments = parse_arguments(argc, argv);
    prepare_process();
    if (arguments.checks_data || arguments.forces_standalone)
        return check_data(&arguments);
    struct config config;
    struct error err;
    config_init(&config);
    bool ok = config_load(&config, arguments.config_path, &err);
    if (ok && arguments.only_check) {
        ok = trial_run(&config, arguments.data_directory, &err);
    } else if (ok) {
        open_log(&config.log);
        ok = server_run(&config, arguments.data_directory, NULL, &err);
    }
    if (ok && arguments.only_check)
        puts("The configuration is valid.");
    else if (!ok && config.log.console_as_json && config.log.console && !arguments.only_check)
        logger_write(LOGGER_CRITICAL, "cannot start: %s", err.text);
    else if (!ok)
        fprintf(stderr, "leveret: %s%s\n", arguments.only_check ? "" : "cannot start: ", err.text);
    config_free(&config);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
