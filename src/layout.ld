/*
 * Puts the code that an operator seldom runs in one place.
 *
 * Linux usually maps a program 64 KiB at a time or more. An operator runs a fifth of the code, and if that lies
 * scattered, most of the rest becomes resident with it.
 *
 * A pattern matches a mangled name, in which each word follows its length. The first line that matches wins.
 * A pattern that is out of date costs only memory: `cargo bench --bench fleet -- real` measures it.
 */
SECTIONS {
  .text.grouped : {
    /* These run often: shared helpers, and the types that the operator reads. They come first so that no pattern below takes them. */
    *(.text.*drop_in_place* .text.*9drop_slow* .text.*16drop_inner_table*)
    *(.text.*7raw_vec* .text.*10dying_next* .text.*13new_uninit_in*)
    *(.text.*8commands3run* .text.*12apimachinery* .text.*12coordination2v1* .text.*6secret6Secret* .text.*10ByteString*)

    /* The other Kubernetes types, and the schemas. */
    *(.text.*11k8s_openapi[0-9]* .text.*8schemars[0-9]* .text.*10JsonSchema*)
    /* The other commands. */
    *(.text.*9fleetsync8commands* .text.*9fleetsync7sandbox* .text.*13clap_complete[0-9]* .text.*11comfy_table[0-9]*)
    /* Backtraces, errors in YAML, and sorts of long lists. */
    *(.text.*5gimli[0-9]* .text.*17annotate_snippets[0-9]* .text.*9quicksort* .text.*4sort*5drift*)
    /* Features that a fleet may not use. */
    *(.text.*9fleetsync7gateway* .text.*11x509_parser[0-9]* .text.*5rcgen[0-9]* .text.*tungstenite[0-9]*)
    *(.text.*_4ureq[0-9]* .text.*model8capacity*)
    *(.text.*regex_automata[0-9]* .text.*regex_syntax[0-9]* .text.*12aho_corasick[0-9]*)
    *(.text.*_3cel[0-9]* .text.*10antlr4rust[0-9]* .text.*13jsonpath_rust[0-9]* .text.*_4pest[0-9]* .text.*6gotmpl[0-9]*)
    *(.text.*7kubefed*)
  }
} INSERT BEFORE .text;
