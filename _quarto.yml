project:
  type: website
  output-dir: _docs
  post-render: ../.ci/finish_site.py  # outside nbs/, where nbdev would rename it

format:
  html:
    theme: default  # with MathML, the site loads nothing from outside
    html-math-method: mathml
    css: styles.css
    toc: true
    grid:
      body-width: 960px
    code-overflow: scroll

website:
  title: hatedebias
  page-navigation: true
  search: true
  navbar:
    background: dark
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - section: Start
        contents:
          - index.ipynb
          - terms.ipynb
      - section: Guides
        contents:
          - guides/audit.ipynb
          - guides/repair.ipynb
          - guides/ship.ipynb
          - guides/first_experiment.ipynb
          - guides/compare_methods.ipynb
          - guides/add_a_method.ipynb
          - guides/own_benchmark.ipynb
          - guides/swear_word_bias.ipynb
          - guides/gpus_and_clusters.ipynb
      - section: The two papers
        contents:
          - papers/hatedebias.ipynb
          - papers/idxcb.ipynb
          - section: Strategies
            contents:
              - strategies/baselines.ipynb
              - strategies/clf.ipynb
              - strategies/repina.ipynb
              - strategies/distillation.ipynb
              - strategies/agem.ipynb
          - section: Debiasers
            contents:
              - debiasers/supervised.ipynb
              - debiasers/adversarial.ipynb
              - debiasers/leace.ipynb
              - debiasers/ear.ipynb
              - debiasers/controls.ipynb
              - debiasers/weights.ipynb
              - debiasers/equal_rates.ipynb
              - debiasers/counterweight.ipynb
              - debiasers/relief.ipynb
          - section: ID-XCB's methods
            contents:
              - idxcb/constraint.ipynb
              - idxcb/forms.ipynb
              - idxcb/baselines.ipynb
      - section: Results
        contents:
          - results/repair.ipynb
          - results/reproduction.ipynb
          - results/hatedebias.ipynb
          - results/idxcb.ipynb
          - results/benchmark.ipynb
          - results/calibration.ipynb
          - results/speed.ipynb
      - section: Reference
        contents:
          - reference.ipynb
          - reference/commands.ipynb
          - reference/api.ipynb
          - ethics.ipynb
          - CHANGELOG.md
          - contributing.ipynb
      - section: Internals
        contents:
          - section: Support
            contents:
              - support/messages.ipynb
              - support/options.ipynb
              - support/files.ipynb
              - support/writer.ipynb
              - support/text.ipynb
              - support/formatting.ipynb
              - support/latex.ipynb
              - support/templates.ipynb
              - support/result.ipynb
          - section: Data
            contents:
              - data/formats.ipynb
              - data/packed.ipynb
              - data/tables.ipynb
              - data/writers.ipynb
              - data/values.ipynb
              - data/columns.ipynb
              - data/labels.ipynb
              - data/options.ipynb
              - data/benchmark.ipynb
              - data/demo.ipynb
              - data/sources.ipynb
              - data/catalog.ipynb
              - data/lexicon.ipynb
              - data/copies.ipynb
              - data/identity.ipynb
              - data/sessions.ipynb
          - section: Evaluation
            contents:
              - evaluation/slices.ipynb
              - evaluation/gaps.ipynb
              - evaluation/intervals.ipynb
              - evaluation/estimates.ipynb
              - evaluation/paired.ipynb
              - evaluation/resampling.ipynb
              - evaluation/breakdown.ipynb
          - section: Models
            contents:
              - models/devices.ipynb
              - models/model_files.ipynb
              - models/pretrained.ipynb
              - models/texts.ipynb
              - models/labels.ipynb
              - models/tokens.ipynb
              - models/encoder.ipynb
              - models/fast.ipynb
              - models/backbones.ipynb
              - models/classifier.ipynb
              - models/scorer.ipynb
              - models/patch.ipynb
              - models/deployed.ipynb
              - models/serving.ipynb
          - section: Training
            contents:
              - training/rows.ipynb
              - training/method.ipynb
              - training/loop.ipynb
          - section: The store
            contents:
              - store/runs.ipynb
          - section: Experiments
            contents:
              - experiments/options.ipynb
              - experiments/config.ipynb
              - experiments/version.ipynb
              - experiments/stages.ipynb
              - experiments/run.ipynb
              - experiments/grid.ipynb
              - experiments/scheduler.ipynb
              - experiments/board.ipynb
              - experiments/search.ipynb
              - experiments/folds.ipynb
              - experiments/idxcb.ipynb
              - experiments/check.ipynb
              - experiments/notebook.ipynb
          - section: Reports
            contents:
              - reports/printing.ipynb
              - reports/runs.ipynb
              - reports/comparison.ipynb
              - reports/continual.ipynb
              - reports/plots.ipynb
              - reports/report.ipynb
              - reports/single.ipynb
              - reports/sessions.ipynb
              - reports/study.ipynb
          - section: Auditing
            contents:
              - auditing/log.ipynb
              - auditing/weights.ipynb
              - auditing/inputs.ipynb
              - auditing/classifiers.ipynb
              - auditing/text_slices.ipynb
              - auditing/harm.ipynb
              - auditing/found.ipynb
              - auditing/gate.ipynb
              - auditing/comparison.ipynb
              - auditing/probes.ipynb
              - auditing/measures.ipynb
              - auditing/release.ipynb
              - auditing/summary.ipynb
              - auditing/advice.ipynb
              - auditing/appendix.ipynb
              - auditing/page.ipynb
              - auditing/audit.ipynb
              - auditing/sample.ipynb
              - auditing/options.ipynb
              - auditing/check_data.ipynb
          - section: Shipping
            contents:
              - shipping/predict.ipynb
              - shipping/options.ipynb
              - shipping/run_model.ipynb
              - shipping/onnx_graph.ipynb
              - shipping/onnx_folder.ipynb
              - shipping/export.ipynb
              - shipping/card.ipynb
          - section: Repair
            contents:
              - repair/options.ipynb
              - repair/aims.ipynb
              - repair/ranking.ipynb
              - repair/shift.ipynb
              - repair/fitting.ipynb
              - repair/state.ipynb
              - repair/case.ipynb
              - repair/repairer.ipynb
              - repair/imitation.ipynb
              - repair/network.ipynb
              - repair/verdict.ipynb
              - repair/summary.ipynb
              - repair/debias.ipynb
          - cli.ipynb
