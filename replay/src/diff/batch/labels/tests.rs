use super::{Labels, Verdicts};

fn judge(text: &str, names: &[&str]) -> Result<Verdicts, String> {
    let runs: Vec<_> = names.iter().map(|name| vec![(*name).to_owned()]).collect();
    let runs: Vec<_> = runs.iter().map(Vec::as_slice).collect();
    Labels::parse(text)?.judge(&runs).map_err(|error| error.reason)
}

#[test]
fn each_form_that_a_spreadsheet_or_a_script_saves_gives_the_same_verdicts() {
    let forms = [
        "a,fail\nb,pass",
        "a, \"fail\"\n# b,fail\nb , Passed \n",
        "sep=;\nTask;OK\na;0,00\nb;1,00\n",
        "a;0,0\nb;1,0",
        "Aufgabe\tErgebnis\nA\tFALSCH\nB\tWAHR",
        "task,retries,ok,notes\na,1,fail,\"slow,\n# twice\"\nb,0,pass,\n",
        ",task,ok\n0,a,False\n1,b,True\n",
        "#,Task ID,Passed?\n1,a,no\n2,b,yes\n",
        "id,task,passed\n1,a,0\n2,b,1\n",
        "0,a,fail\n1,b,pass\n",
        "passed,task\n0,a\n1,b",
        ",passed\na,False\nb,True",
        "Results, second try\n,,\n\ntask,passed,\na,0.00,\n,,\ntask,passed\nb,1.00,\n",
        "task,status,score,passed\na,completed,0.4,false\nb,completed,1,true",
        "a,0,slow\nb,1",
        r#"{"a": false, "b": "pass"}"#,
        "# Mine.\n// Too.\n{\"Task\": \"a\", \"reward\": 0.0}\n\n{\"task\": \"b\", \"reward\": 1}",
        "[\n {\"instance_id\": \"a\",\n  \"resolved\": false},\n {\"instance_id\": \"b\", \"resolved\": true}\n]",
    ];
    for text in forms {
        let expected = Verdicts { passed: vec![Some(false), Some(true)], unmatched: Vec::new() };
        assert_eq!(judge(text, &["a", "b"]), Ok(expected), "{text}");
    }
}

#[test]
fn what_cannot_be_read_or_could_be_read_two_ways_is_refused_with_its_cause() {
    let cases = [
        ("a,error\nb,pass", "line 1: `error` is no verdict"),
        ("a,\nb,pass", "line 1: `a` has no verdict"),
        ("task,ok\n\n# Mine.\na,0.5\nb,1", "line 4: `0.5` is no verdict"),
        ("task,ok,notes\nb,pass,\"two\nlines\"\na", "line 4: `a` has no verdict"),
        ("b,pass\n,fail", "line 2: the row has no name"),
        ("b,pass,\"oops\na,fail", "line 1: a quote is never closed"),
        ("task,reward\nb,1\na,0,5", "line 3: it has more cells than the header"),
        ("a,pass,0\nb,pass,0", "line 1: column 2 and column 3 could each be the verdict"),
        ("task,passed,resolved\nb,1,1\na,1,0", "line 3: `passed` and `resolved` could each"),
        ("task,judged,retries\na,bad,0\nb,good,0", "the numbers in `retries`"),
        ("task,result,retries\na,bad,0\nb,good,0", "line 2: `bad` is no verdict"),
        ("task,failed\na,true\nb,false", "line 1: under `failed`, true would mean"),
        ("Aufgabe,Versuche,Urteil\na,1,gut\nb,0,gut", "the numbers in `Versuche`"),
        ("a,pass\nb,pass\na,fail", "line 3: `a` both passes and fails; line 1"),
        ("{\"a\": true,\n\"a\": false}", "line 2: `a` both passes and fails"),
        ("{\"task\": \"a\", \"pass\": true, \"reward\": 0}", "`pass` and `reward` could each"),
        ("{\"task\": \"a\", \"pass\": true}\n{\"task\": \"b\"}", "line 2: write a name and a verdict"),
        ("{\"task\": \"a\", \"pass\": true}\n{\"task\": b}", "line 2: it is not valid JSON"),
        ("a;fail\nb,pass\nc,pass", "line 1: it has another delimiter"),
        ("task,accuracy,finished\na,0.2,true\nb,0.9,true", "nothing says that `finished`"),
        ("task,timed_out\na,true\nb,true", "under `timed_out`, true would mean"),
        ("task,ok\n", "it has no labels"),
        ("a pass", "line 1: write `NAME,pass`"),
    ];
    for (text, cause) in cases {
        let error = judge(text, &["a", "b"]).expect_err(text);
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_name_may_hold_commas_and_quotes_or_be_a_number() {
    let names = ["Say \"hi\", twice", "Say \"bye\"; go", "7"];
    let verdicts = judge("\"Say \"\"hi\"\", twice\",\"pass\"\nSay \"bye\"; go,0\n7,1", &names).unwrap();
    assert_eq!(verdicts.passed, [Some(true), Some(false), Some(true)]);
    assert_eq!(judge("0,pass\n1,fail", &["0", "1"]).unwrap().passed, [Some(true), Some(false)]);
}

#[test]
fn a_label_that_one_run_has_exactly_is_not_lent_to_another_and_a_spare_one_is_named() {
    let verdicts = judge("A,pass\nOld\\E\u{301},fail\nc,pass", &["A", "a", "old/é"]).unwrap();
    assert_eq!(verdicts.passed, [Some(true), None, Some(false)]);
    assert_eq!(Vec::from_iter(verdicts.unmatched.iter().map(|it| (it.line, it.name.as_str()))), [(3, "c")]);
}
