#include "trainer/data/dataset.h"

#include <stdio.h>
#include <unistd.h>

#include "alloc/base/array.h"
#include "tests/support/sandbox.h"
#include "trainer/data/samples.h"

enum { END = 256 };

static uf_path samples, notices; /* each followed by a bar */

static uf_status take(void *context, const char *text, size_t size)
{
    (void)context;
    return tr_path_format(&samples, "%s%.*s|", samples.text, (int)size, text);
}

static void notice(void *context, const char *line)
{
    (void)context;
    assert_works(tr_path_format(&notices, "%s%s|", notices.text, line));
}

/* `names` has a plus sign between two fields. */
static uf_status read_samples(const char *path, const char *names)
{
    uf_path first;
    const char *plus = names ? strchr(names, '+') : NULL;
    assert_works(tr_path_format(&first, "%.*s", plus ? (int)(plus - names) : 0, plus ? names : ""));
    const char *both[] = {plus ? first.text : names, plus ? plus + 1 : NULL};
    tr_fields fields = {both, (names != NULL) + (plus != NULL)};
    samples.text[0] = notices.text[0] = '\0';
    uf_notifier listener = {.deliver = notice};
    tr_dataset_options options = {&path, 1, fields, .lines = true, .listener = &listener};
    uint64_t files;
    return tr_samples_read(&options, &(tr_sample_sink){.take = take}, &files);
}

typedef struct {
    const char *name, *field, *contents, *result;
} file_case;

static void each_format_gives_its_samples(void **state)
{
    (void)state;
    const file_case cases[] = {
        {"a.txt", NULL, "\uFEFFone \r\n \r\n\r\n two", "one| two|"},
        {"a.jsonl", NULL, "{\"id\": \"x\", \"text\": \"a\\nb\"}\r\n\n{\"text\": \"é\"}", "a\nb|é|"},
        {"a.JSONL", NULL, "{\"n\": 100000000000000000000, \"body\": \"only\"}\n", "only|"},
        {"a.ndjson", "body", "{\"text\": \"no\", \"Body\": \"a\"}\n{\"body\": null}", "a|"},
        {"a.jsonl", NULL, "\"bare é\"\n\"strings\"\n", "bare é|strings|"},
        {"a.json", NULL, "[\n {\n  \"text\": \"a\"\n },\n {\"text\": \"b\"}\n]\n", "a|b|"},
        {"a.csv", NULL, "id,text\n1,\"a, \"\"b\"\"\r\nc\"\n\n,\n2,5\" disk\n",
         "a, \"b\"\nc|5\" disk|"},
        {"a.csv", "body", "sep=;\nTitle\n\nid; BODY ;n\n1; a, b ;2;;\n2\n", "a, b|"},
        {"a.csv", NULL, "text\nwell, yes\n\"quoted, too\"\n", "well, yes|quoted, too|"},
        {"a.csv", NULL, "\"id\"|\"text\"\n1| \"a|b\"\n", "a|b|"},
        {"a.csv", "text", "Text,text\nno,yes\n", "yes|"},
        {"a.tsv", NULL, "text\tn\n\"Hi,\" he said\t1\n\"open\t2\n", "\"Hi,\" he said|\"open|"},
        {"a.tsv", NULL, "text\tn\n\"a\t1\nb\t2\n\nc\"\t3\n\"d\"\t4\n", "\"a|b|c\"|\"d\"|"},
        {"a.tsv", NULL, "n\ttext\n1\t\"a\n2\tb\"\n", "\"a|b\"|"},
        {"a.tsv", NULL, "n\ttext\n1\t\"a\"\n2\t5\" disk\n", "\"a\"|5\" disk|"},
        {"a.tsv", NULL, "n\ttext\n1\t\"a\nb \"\"c\"\"\"\n2\t\"d\te\"\n", "a\nb \"c\"|d\te|"},
        {"a.tsv", NULL, "\"n\"\t\"text\"\n\"1\"\t\"a\n2\tb\"\n", "a\n2\tb|"},
        {"a.csv", NULL, "n,text\n1,\"Dear Sir\nWell, no\"\n", "Dear Sir\nWell, no|"},
        {"a.csv", NULL, "text\n\"a\nb\"\n", "a\nb|"},
        {"a.csv", NULL, "n,text\n1,a\nn,text\n2,text\n", "a|text|"},
        {"a.csv", NULL, "A title,\nn,text\n1,a\n", "a|"},
        {"a.csv", "b+a", "a,n,b\nx,1,\"y,\"\nx,2,\n,3,y\n,4,\n", "y,\nx|x|y|"},
        {"a.jsonl", "b+a", "{\"a\": \"x\", \"b\": \"y\"}\n{\"a\": \"x\", \"b\": \"\"}", "y\nx|x|"},
        {"a.jsonl", NULL,
         "{\"text\": \"\\\"NaN\\\\\", \"n\": [NaN, -Infinity, Infinity]}\n{\"text\": NaN}",
         "\"NaN\\|"},
        {"a.jsonl", NULL, "\"\\ud83d \\uDE00\\ud83d\\ud83d\\ude00 \\\\ud83d\"",
         "\uFFFD \uFFFD\uFFFD😀 \\ud83d|"},
        {"piped", "t", "{\"t\": \"json\"}", "json|"},
        {"piped", "t", "t,u\ncsv,1", "csv|"},
    };
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        sandbox_write(cases[i].name, cases[i].contents);
        assert_works(read_samples(cases[i].name, cases[i].field));
        assert_string_equal(samples.text, cases[i].result);
    }
}

static void faults_are_named_with_their_line(void **state)
{
    (void)state;
    const file_case cases[] = {
        {"a.txt", NULL, "", "a.txt is empty"},
        {"a.csv", NULL, "\uFEFF \r\n", "a.csv is empty"},
        {"a.csv", NULL, "id,text\n1,\n", "a.csv is empty"},
        {"a.txt", NULL, "\x89PNG", "a.txt: it is a PNG image"},
        {"a.jsonl", NULL, "{\"q\": \"a\", \"r\": \"b\"}", "--field; it has \"q\", \"r\""},
        {"a.jsonl", NULL, "{\"id\": \"7\", \"notes\": []}", "no field \"text\""},
        {"a.jsonl", NULL, "{\"text\": \"a\"}\n\n{\"txt\": \"b\"}", "line 3 has no field"},
        {"a.jsonl", NULL, "{\"text\": \"a\"}\n{\"text\": \"b", "line 2 is not valid JSON"},
        {"a.jsonl", NULL, "{\"t\": \"a\"}\n{\"t\": \"b\", \"text\": \"c\"}", "has only \"t\""},
        {"a.jsonl", NULL, "{\"text\": [\"a\"]}", "\"text\" is not a string"},
        {"a.json", NULL, "[\"a\",\n3]", "line 2 is neither"},
        {"a.json", NULL, "[\"a\",", "cut short"},
        {"a.jsonl", "a+b", "{\"a\": \"x\"}", "line 1 has no field \"b\""},
        {"a.jsonl", NULL, "{\"text\": \"a\", \"n\": NaN}\n{\"text\": \"\\ud8",
         "line 2 is not valid"},
        {"a.csv", "a+b", "a,c\nx,y\n", "no column \"b\""},
        {"a.csv", NULL, "text,text\na,b\n", "has 2 columns named \"text\""},
        {"a.csv", NULL, "kind,body\nimage,a\ntext,b\nimage,c\n", "line 1 looks like the header"},
        {"a.tsv", NULL, "text\tn\n\"a\t1\nb\nc\"\t3\n", "quote on line 2 either is stray"},
        {"a.csv", NULL, "n,text\n1,\"a\n2,b\n3,c\"\n4,d\n", "quote on line 2 either is stray"},
        {"a.csv", NULL, "text;who\nx;Al\n\"a;Bo\nb\";Cy\n", "quote on line 3 either is stray"},
        {"a.csv", NULL, "n,text\n0,\"x,y\"\n1,\"a\n2\n3,c\"\n", "quote on line 3 either is stray"},
        {"a.tsv", NULL, "text\na\n\"b\nc\"\n", "quote on line 3 either is stray"},
        {"a.csv", NULL, "n,text\n1,\"a\n2,b\"\n3,5\" disk\n", "quote on line 2 either is stray"},
        {"a.csv", NULL, "id,body\n1,a\n", "no column \"text\""},
        {"a.csv", NULL, "id,text\n1,\"a\nb\"\n2,well, yes\n", "line 4 has 3 cells"},
        {"a.csv", NULL, "id,text\n1,\"a\n2,b\n", "line 2 is never closed"},
        {"a.csv", NULL, "id,text\n1,\"a\" b\n", "text after its closing quote"},
    };
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        sandbox_write(cases[i].name, cases[i].contents);
        assert_refused(read_samples(cases[i].name, cases[i].field), cases[i].result);
    }
    assert_refused(read_samples("absent", NULL), "cannot open absent");
}

static void a_folder_is_read_in_order_and_says_what_it_skips(void **state)
{
    (void)state;
    sandbox_write("d/.git/HEAD", "hidden");
    sandbox_write("d/logo.png", "\x89PNG");
    assert_refused(read_samples("d", NULL), "no text to train on. d/logo.png: it is a PNG");
    sandbox_write("d/b.txt", "second");
    sandbox_write("d/a/z.md", "first");
    sandbox_write("d/c.jsonl", "{\"text\": \"third\"}\n{\"text\": \"\"}");
    sandbox_write("d/empty", "");
    assert_int_equal(symlink("..", "d/a/loop"), 0);
    assert_works(read_samples("d", NULL));
    assert_string_equal(samples.text, "first|second|third|");
    assert_non_null(strstr(notices.text, "skipped d/logo.png"));
    assert_non_null(strstr(notices.text, "no text: 1|"));
    assert_works(read_samples("d", "text"));
    assert_string_equal(samples.text, "third|");
    assert_int_equal(symlink("absent", "d/e.txt"), 0);
    assert_refused(read_samples("d", NULL), "d/e.txt: it is a broken link");
    assert_int_equal(unlink("d/e.txt"), 0);
    sandbox_write("d/e.txt", "a line");
    assert_int_equal(truncate("d/e.txt", 99), 0);
    assert_refused(read_samples("d", NULL), "d/e.txt: line 1 is not valid");
    sandbox_write("d/d.jsonl", "{\"text\": \"a\"}\n{");
    assert_refused(read_samples("d", NULL), "d/d.jsonl: the record on line 2");
}

static uf_status open_data(const char *text, bool lines, int seq, uint64_t seed, tr_dataset **out)
{
    const char *path = "data.txt";
    sandbox_write(path, text);
    tr_tokenizer *tokenizer;
    assert_works(tr_tokenizer_bytes(&tokenizer));
    tr_dataset_options options = {&path, 1, .lines = lines, .seq = seq, .seed = seed};
    uf_status status = tr_dataset_open(&options, tokenizer, out);
    tr_tokenizer_close(tokenizer);
    return status;
}

static void a_row_is_padded_and_its_targets_are_one_further(void **state)
{
    (void)state;
    tr_dataset *data;
    assert_works(open_data("ab\n", true, 8, 0, &data));
    assert_int_equal(tr_dataset_describe(data)->rows[TR_SPLIT_VALIDATION], 0);
    tr_batch_shape shape = tr_dataset_measure(data, TR_SPLIT_TRAIN, 5, 3);
    assert_true(shape.seq == 2 && shape.targets == 6);
    int32_t inputs[3], targets[3];
    tr_dataset_fill(data, TR_SPLIT_TRAIN, 0, 1, 3, inputs, targets);
    assert_memory_equal(inputs, ((int32_t[]){'a', 'b', END}), sizeof inputs);
    assert_memory_equal(targets, ((int32_t[]){'b', END, TR_NO_TARGET}), sizeof targets);
    tr_dataset_close(data);
    assert_refused(open_data("abc", false, 4, 0, &data),
                   "it has 3 tokens, and one sequence takes 4");
}

/* The letters of the data are all different, so each stands for its position. */
static void count_pass(const tr_dataset *data, tr_split split, uint64_t pass, int *seen)
{
    uint64_t rows = tr_dataset_describe(data)->rows[split];
    for (uint64_t row = pass * rows; row < (pass + 1) * rows; row++) {
        int32_t inputs[3], targets[3];
        tr_dataset_fill(data, split, row, 1, 3, inputs, targets);
        for (int t = 0; t < tr_dataset_measure(data, split, row, 1).seq; t++) {
            assert_true(targets[t] == inputs[t] + 1 || targets[t] == END);
            seen[inputs[t]]++;
        }
    }
}

static void each_pass_meets_each_position_once(void **state)
{
    (void)state;
    char text[96] = "";
    for (int size = 1; size < 95; size++) {
        text[size - 1] = (char)(' ' + size);
        for (int lines = size < 3; lines < 2; lines++) {
            tr_dataset *data;
            assert_works(open_data(text, lines, 3, (uint64_t)size, &data));
            int seen[END + 1] = {0}, used = lines ? size : size - size % 3;
            count_pass(data, TR_SPLIT_TRAIN, (uint64_t)size % 4, seen);
            count_pass(data, TR_SPLIT_VALIDATION, 1, seen);
            for (int i = 0; i < size; i++)
                assert_int_equal(seen[(int)text[i]], i < used);
            const tr_dataset_summary *summary = tr_dataset_describe(data);
            assert_int_equal(summary->tokens, size);
            assert_int_equal(summary->split_samples, lines && size > 3);
            assert_int_equal(summary->rows[TR_SPLIT_VALIDATION], (used > 3) + (used > 60));
            tr_dataset_close(data);
        }
    }
}

static const char *order_of(uint64_t seed, tr_split split, uint64_t first, int rows)
{
    static char order[16];
    int32_t inputs[16], targets[16];
    tr_dataset *data;
    assert_works(open_data("abcdefghijk", false, 1, seed, &data));
    tr_dataset_fill(data, split, first, rows, 1, inputs, targets);
    tr_dataset_close(data);
    for (int i = 0; i <= rows; i++)
        order[i] = (char)(i < rows ? inputs[i] : 0);
    return order;
}

/* A checkpoint resumes into this order, so a change to it needs a new checkpoint version. */
static void the_order_is_fixed_by_seed_and_row(void **state)
{
    (void)state;
    assert_string_equal(order_of(1, TR_SPLIT_TRAIN, 0, 10), "feigkcdjhb");
    assert_string_equal(order_of(1, TR_SPLIT_TRAIN, 6, 14), "djhbkghejibfcd");
    assert_string_equal(order_of(2, TR_SPLIT_TRAIN, 0, 10), "ickghdefbj");
    assert_string_equal(order_of(1, TR_SPLIT_VALIDATION, 0, 2), "aa");
    assert_string_equal(order_of(2, TR_SPLIT_VALIDATION, 0, 2), "aa");
}

static uint64_t fingerprint_of(const char *text, int seq, uint64_t seed)
{
    tr_dataset *data;
    assert_works(open_data(text, true, seq, seed, &data));
    uint64_t fingerprint = tr_dataset_describe(data)->fingerprint;
    tr_dataset_close(data);
    return fingerprint;
}

static void the_fingerprint_follows_the_rows(void **state)
{
    (void)state;
    uint64_t first = fingerprint_of("one\ntwo", 3, 0);
    assert_int_equal(fingerprint_of("\uFEFFone\r\ntwo\r\n", 9, 0), first);
    assert_int_not_equal(fingerprint_of("one\ntoo", 3, 0), first);
    assert_int_not_equal(fingerprint_of("one\ntwo", 2, 0), first);
    assert_int_not_equal(fingerprint_of("one\ntwo", 3, 1), first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(each_format_gives_its_samples),
        sandbox_test(faults_are_named_with_their_line),
        sandbox_test(a_folder_is_read_in_order_and_says_what_it_skips),
        sandbox_test(a_row_is_padded_and_its_targets_are_one_further),
        sandbox_test(each_pass_meets_each_position_once),
        sandbox_test(the_order_is_fixed_by_seed_and_row),
        sandbox_test(the_fingerprint_follows_the_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
