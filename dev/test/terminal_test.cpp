// What training shows on a terminal.
#include "dev/test/fine_tuning_support.h"
#include "dev/test/terminal_support.h"
#include "llmc/commands/train_closing.h"

namespace llmc {
namespace terminal_test {

class OnTerminal : public FineTuningTest {
protected:
    void SetUp() override {
        FineTuningTest::SetUp();
        set_variable("TERM", "xterm");
    }

    PseudoTerminal open(const std::string& arguments, int columns = 80) {
        return {"exec \"$0\" " + arguments, trainer_path(trainer), at(""), columns};
    }

    // Keeps all that was sent to the terminal in `bytes`.
    Outcome watch(const std::string& arguments, int columns = 80) {
        PseudoTerminal terminal = open(arguments, columns);
        Outcome screen = terminal.finish();
        bytes = terminal.bytes();
        return screen;
    }

    static size_t summary_lines(const Outcome& screen) {
        const size_t start = screen.out.find("Model   ");
        return split(screen.out.substr(start, screen.out.find("\n\n", start) - start), '\n').size();
    }

    // Runs each command under "Next:" as it stands, and returns how many there were.
    int run_next_commands(const Outcome& screen) {
        int count = 0;
        for (const std::string& line : split(screen.out.substr(screen.out.find("Next:")), '\n')) {
            if (!line.starts_with("    ")) continue;
            const Outcome outcome = shell(line + " </dev/null");
            EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome;
            ++count;
        }
        return count;
    }

    std::string bytes;
};

TEST_F(OnTerminal, ARunHasASummaryABarAndAClosingNote) {
    const std::string flags = kTinyRun + "-x 30 -v 10 -s 20 -n 20 -o ";
    const Outcome piped = succeed(flags + "piped"), screen = watch(flags + "'my run'");
    ASSERT_EQ(screen.status, 0) << screen;
    EXPECT_EQ(summary_lines(screen), 8U);
    const std::vector<double> losses = piped.val_losses();
    for (const std::string& text : std::vector<std::string>{
             "train.bin: 4000 tokens", "499 tokens of val.bin, scored every 10 steps",
             "30, each on 4 sequences of 16 tokens: 48% of the data",
             fmt::format("\nstep 10  validation loss {:.3f}, training loss ", losses[1]),
             "\nstep 30  final validation loss", "\nstep 30  a final sample",
             "\nstep 20  saving a checkpoint\nstep 20  a sample: the model starts", "with no prompt\n  | ",
             fmt::format("fell from {:.3f} to {:.3f}.", losses[0], losses[3]), "o validation loss"})
        EXPECT_TRUE(screen.says(text)) << text << "\n" << screen.out;
    for (const char* text : {"nanz", "MFU", "| loss", "step 10/30"}) EXPECT_FALSE(screen.says(text)) << text;

    const size_t start = bytes.rfind("]  33%  step 10/30  mean loss ", bytes.find("step 20  validation"));
    ASSERT_NE(start, bytes.npos) << bytes;
    const std::string bar = bytes.substr(start, bytes.find('\033', start) - start);
    EXPECT_TRUE(bar.find(" tokens/s ") != bar.npos && bar.ends_with(" left")) << bar;

    for (const char* name : {"main.log", "settings.json", "model_00000030.bin"})
        EXPECT_TRUE(same_file(fmt::format("piped/{}", name), fmt::format("my run/{}", name)));
    EXPECT_EQ(run_next_commands(screen), 3);
    EXPECT_TRUE(exists("my run.html") && exists("my run.gguf"));
}

TEST_F(OnTerminal, TheNextCommandsWorkForAFolderNamedLikeAModelOrAFlag) {
    for (const std::string folder : {"d12", "gpt2", "-run"}) {
        const Outcome screen = watch(fmt::format("{}-x 1 -o {}", kTinyRun, folder));
        ASSERT_TRUE(screen.says("generate -e ./" + folder)) << screen;
        EXPECT_EQ(run_next_commands(screen), 3);
    }
}

TEST_F(OnTerminal, VerboseHasTheTableAndStepLinesAndIsNotSaved) {
    const Outcome piped = succeed(kTinyRun + "-x 3 --verbose"),
                  screen = watch(kTinyRun + "-x 3 --verbose -o run");
    EXPECT_TRUE(piped.says("(+nanz)| norm ") && piped.says(" ms | 0.0% bf16 MFU | ")) << piped;
    EXPECT_TRUE(screen.says("| sequence length T") && screen.says("total average iteration time")) << screen;
    EXPECT_EQ(screen.losses(), piped.losses());
    EXPECT_FALSE(screen.says("nanz") || screen.says("MFU")) << screen;
    EXPECT_FALSE(settings("run").contains("--verbose"));
    EXPECT_TRUE(watch("-y 1 -o run -x 4").says("Finished at step 4."));
}

TEST_F(OnTerminal, ATypedTabStaysInThePrompt) {
    PseudoTerminal terminal = open("generate -e base --interactive -g 1 > out.txt");
    ASSERT_TRUE(terminal.wait_for("> "));
    terminal.type("a\tb\n");
    ASSERT_TRUE(terminal.wait_for("b\r\n> "));
    EXPECT_TRUE(contents("out.txt").starts_with("a\tb")) << contents("out.txt");
}

TEST_F(OnTerminal, CtrlCSavesAndTheResumePlotsTheWholeRun) {
    PseudoTerminal terminal = open(kTinyRun + "-x 1000000 -v 5 -o run");
    ASSERT_TRUE(terminal.wait_for(", training loss"));
    terminal.type("\x03");
    const Outcome stopped = terminal.finish();
    ASSERT_EQ(stopped.status, 130) << stopped;
    const int step = marked_steps("run").at(0);
    EXPECT_TRUE(stopped.says(fmt::format("Stopped at step {} of 1000000.", step))) << stopped;
    EXPECT_TRUE(stopped.says("Ctrl-C again quits")) << stopped;
    EXPECT_TRUE(stopped.says(" -y 1 -o run\n") && !stopped.says("export")) << stopped;

    const Outcome resumed = watch(fmt::format("-y 1 -o run -x {}", step + 2));
    EXPECT_TRUE(resumed.says("The last 2 steps took") && resumed.says("the run's checkpoint")) << resumed;
    EXPECT_TRUE(resumed.says(fmt::format("fell from {:.3f} to", metric("run", "val_loss")[0]))) << resumed;
}

TEST_F(OnTerminal, CtrlCAfterTheLastStepIsNoFinish) {
    PseudoTerminal terminal = open(kTinyRun + "-x 1 -s 1 -g 1000000 -o run");
    ASSERT_TRUE(terminal.wait_for("a final sample"));
    terminal.type("\x03");
    const Outcome stopped = terminal.finish();
    ASSERT_EQ(stopped.status, 130) << stopped;
    EXPECT_TRUE(stopped.says("Stopped after the last step") && stopped.says(" -y 1 -o run\n")) << stopped;
}

TEST_F(OnTerminal, WarningsAndErrorsHaveLinesOfTheirOwn) {
    const Outcome screen = watch(kTinyRun + "-x 60 -l 100 --clip 0");
    EXPECT_EQ(screen.status, 1);
    EXPECT_TRUE(screen.says("\nwarning: the run is diverging") &&
                screen.says("\nerror: the run has diverged"))
        << screen;
    EXPECT_FALSE(screen.says("tokens/s") || screen.says("Finished")) << screen;
}

TEST_F(OnTerminal, NothingIsWiderThanANarrowTerminal) {
    const Outcome screen = watch(kTinyRun + "-x 12 -v 5", 40);
    EXPECT_LE(summary_lines(screen), 15U);
    EXPECT_TRUE(screen.says("Nothing was saved.") && screen.says("step 12\n")) << screen;
    EXPECT_NE(bytes.find(" left\033"), bytes.npos);
    for (const std::string& drawn : split(bytes, '\r'))
        EXPECT_LT(without_prefix(drawn.substr(0, drawn.find('\033')), "\n").size(), 40U) << drawn;
}

TEST_F(OnTerminal, ADumbOneGetsLinesOfProgressAndNoEscapes) {
    set_variable("TERM", "dumb");
    EXPECT_TRUE(watch(kTinyRun + "-x 20").says(" 50%  step 10/20  mean loss "));
    EXPECT_EQ(bytes.find('\033'), bytes.npos);
}

TEST_F(OnTerminal, ChatAndDpoRunsShowAnExample) {
    const Outcome chat = watch("-e base -i chats.jsonl --lora 2 -x 2 -g 4 -o chat");
    EXPECT_TRUE(chat.says("LoRA of rank 2") && chat.says("a:⟦yes") && chat.says(" chat -e chat\n")) << chat;
    EXPECT_TRUE(chat.says("for training, and") && chat.says("So few steps") && chat.says("0.002.")) << chat;
    EXPECT_FALSE(watch("-e base -i chats.jsonl --lora 2 -x 2 -s 0 -l 2e-3").says("So few steps"));
    EXPECT_TRUE(chat.says("samples of the model's answers:")) << chat;
    EXPECT_EQ(run_next_commands(chat), 3);
    const Outcome dpo = watch("-e base -i pairs.jsonl -x 2 -l 1e-2 -s 0");
    for (const char* text :
         {"Chosen ", "⟦no", "57 pairs", "validation loss 0.693\n", "100% of validation pairs"})
        EXPECT_TRUE(dpo.says(text)) << text << "\n" << dpo.out;
    EXPECT_LE(summary_lines(watch("-e base -i pairs.jsonl --lora 2 -x 0 -s 0", 30)), 15U);
}

TEST_F(OnTerminal, TokenizeSaysWhichModelsSuitItsShards) {
    put("a.txt", std::string(4000, 'a'));
    const std::string command = "tokenize a.txt --tokenizer byte -o x";
    EXPECT_TRUE(watch(command).says("add -e d6"));
    EXPECT_FALSE(succeed(command).says("-e d6"));
}

TEST_F(OnTerminal, ExitIsChatsOnlyCommand) {
    succeed("-e base -i chats.jsonl -x 0 -s 0 -o chat");
    PseudoTerminal terminal = open("chat -e chat -g 1");
    ASSERT_TRUE(terminal.wait_for("> "));
    terminal.type("/help\n");
    EXPECT_TRUE(terminal.wait_for("chat has no commands"));
    terminal.type("exit\n");
    EXPECT_EQ(terminal.finish().status, 0);
}

TEST_F(OnTerminal, RecordsThatAreLeftOutAreNoted) {
    put("chats.jsonl",
        Json{{"prompt", std::string(100, 'q')}, {"completion", "a"}}.dump() + "\n" + contents("chats.jsonl"));
    const Outcome screen = watch("-e base -i chats.jsonl -t 32 --holdout 0 -x 0 -s 0");
    EXPECT_TRUE(screen.says("note: of the training records in chats.jsonl:\n  1 ")) << screen;
}

TEST_F(OnTerminal, NotesBreakBetweenWords) {
    const Outcome screen = watch(kTinyRun + "-x 2 -m 1 -k constant -u 1", 50);
    EXPECT_TRUE(screen.says("note: -u (--warmup) has no effect with -k\n      constant.")) << screen;
    EXPECT_TRUE(
        watch(kTinyRun + "-x 2 -m 1", 110).says("500 tokens of val.bin; to save time, only 64 are scored"));
}

// As under mpirun, whose own output may be a pipe.
TEST_F(OnTerminal, ALaunchersTerminalGetsLlmcsLines) {
    set_variable("OMPI_COMM_WORLD_SIZE", "1");
    const Outcome screen = watch(kTinyRun + "-x 2 2>errors");
    EXPECT_TRUE(screen.losses().size() == 2 && screen.says("bf16 MFU")) << screen;
}

TEST_F(OnTerminal, OfSeveralRanksOnlyTheFirstDraws) {
    const std::string flags = kTinyRun + "-x 2 -pn 2 -pi fs -pf meeting -ps 127.0.0.1 --timeout 60 -pr ";
    PseudoTerminal second = open(flags + "1");
    EXPECT_TRUE(watch(flags + "0").says("Device      2 x "));
    EXPECT_EQ(second.finish().status, 0);
    EXPECT_EQ(second.bytes(), "");
}

TEST(TrainingBar, DropsItsLeastUsefulPartsToFit) {
    const BarState state{.step = 10, .steps = 40, .loss = 4.1234, .tokens_per_s = 177.2, .seconds_left = 90};
    EXPECT_EQ(training_bar_text(state, 74),
              "[##      ]  25%  step 10/40  mean loss 4.123  177 tokens/s  1:30 left");
    EXPECT_EQ(training_bar_text(state, 45), " 25%  step 10/40  mean loss 4.123  1:30 left");
    EXPECT_EQ(training_bar_text(state, 30), " 25%  loss 4.123  1:30 left");
}

TEST(LossPlot, PutsEachLossAtItsStepAndLeavesOutWhatIsNotFinite) {
    const std::vector<std::string> rows =
        split(loss_plot({{1, 7}, {2, NAN}, {19, 7}}, {{0, 9}, {19, 2}}, 30), '\n');
    ASSERT_EQ(rows.size(), 11U);
    EXPECT_EQ(rows[0], "       9 |o");
    EXPECT_EQ(rows[2], "         | ...................");
    EXPECT_EQ(rows[7], "       2 |                   o");
    EXPECT_EQ(loss_plot({{1, 3}, {2, 3}}, {}, 80), "");
}

TEST(ClosingNote, SaysWhereTheValidationLossTurned) {
    EXPECT_EQ(closing::result_text({{20, 1}}, {{0, 5}, {10, 3}}),
              "The validation loss fell from 5.000 to 3.000. It was last measured at step 10.");
    EXPECT_NE(closing::result_text({{20, 1}}, {{0, 5}, {10, 3}, {20, 4}}).find("lowest, 3.000, at step 10"),
              std::string::npos);
    for (const double loss : {1, 3}) {
        const std::string text = closing::result_text({{10, 2}, {20, loss}}, {{0, 5}, {10, 3}, {20, 4}});
        EXPECT_EQ(text.find("overfitting") != text.npos, loss == 1) << text;
    }
    EXPECT_EQ(closing::result_text({{1, 2}, {2, 9}, {3, 2}, {4, 4}}, {}),
              "The training loss rose from 2.000 to 3.000 (the first step, and the mean of the last 2).");
    EXPECT_EQ(closing::duration_text(76), "1 min 16 s");
    EXPECT_EQ(closing::duration_text(3725), "1 h 2 min");
}

TEST(Wrapping, BreaksAtSpacesAndBetweenCharacters) {
    EXPECT_EQ(paragraph("ab cd efghijk", 7, "> "), "> ab cd\n  efghi\n  jk\n");
    EXPECT_EQ(wrapped("é日本語", 4), (std::vector<std::string>{"é日", "本語"}));
}

}  // namespace terminal_test
}  // namespace llmc
