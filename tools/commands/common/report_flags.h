/* report_flags.h: what the commands that print a report share. */
#ifndef TOOLS_COMMANDS_COMMON_REPORT_FLAGS_H
#define TOOLS_COMMANDS_COMMON_REPORT_FLAGS_H

#include "alloc/report/report.h"
#include "tools/cli/command.h"

#define CLI_MOMENT_HELP                                                                            \
    "A MOMENT is peak, end or now, oom, oom:N for the Nth, a step's number for that step's peak, " \
    "N:end "                                                                                       \
    "for its end, or a time such as 1.5s or 250ms."

/* --top, --markdown and --redact. */
extern const cli_flag cli_report_flags[];

/* Reads those flags and --json. */
uf_status cli_report_options(const cli_call *call, uf_report_options *options);

uf_status cli_parse_moment(const char *text, uf_moment *moment);

/* Prints the text and frees it. */
void cli_print_report(char *text);

#endif
