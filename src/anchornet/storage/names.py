"""The names under which format 3 holds each type and its fields. They are the format, and the code's own are not.

A field that is renamed in the code keeps its key here, as `key=field`. A new field needs a default, for earlier files.
"""

from anchornet.data.readings import Reading
from anchornet.features.bends import Bends
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.blocks.place import Map, PlaceBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.blocks.ridge import Ridge
from anchornet.features.blocks.text import TextBlock
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder, Strata
from anchornet.features.factors import Factor
from anchornet.features.slopes import Slope
from anchornet.features.support import Support
from anchornet.model.distribution.conformal import Ranking
from anchornet.model.joint.copula import Copula, Variation
from anchornet.model.model import Model
from anchornet.model.novelty import Novelty
from anchornet.model.predictor import Findings
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.ensemble.level_effects import LevelEffects
from anchornet.model.predictors.ensemble.predictor import Ensemble
from anchornet.model.predictors.ensemble.residualised import Residualised
from anchornet.model.predictors.ensemble.unseen_groups import UnseenGroups
from anchornet.model.predictors.ensemble.within import Within
from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.latent.bases import Columns, Curve, Curves
from anchornet.model.predictors.latent.features import Features, Layout
from anchornet.model.predictors.latent.kernel import Kernel
from anchornet.model.predictors.latent.linear import LinearPosterior, Unshrunk
from anchornet.model.predictors.latent.posterior import Groups, LatentPosterior
from anchornet.model.predictors.latent.process import ProcessPosterior
from anchornet.model.predictors.neural.anchored import Architecture
from anchornet.model.predictors.neural.draws import Draws
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.predictor import Centring
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.model.problem import Problem
from anchornet.model.stages.adaptation import Adaptation
from anchornet.model.stages.balance import Balance
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import Process, State, Terms
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.timeline import Strand, Timeline
from anchornet.model.stages.drift.track import Ends, Track
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.monotone.grid import Grid
from anchornet.model.stages.neighbours import Kriging, Neighbours
from anchornet.model.stages.quantile_floor import QuantileFloor
from anchornet.model.stages.small_sample import SmallSample
from anchornet.model.stages.unknowns import Unknowns
from anchornet.model.stages.update import Given, Heard, Update
from anchornet.spec.outcome import Outcome
from anchornet.spec.spec import Spec
from anchornet.spec.units import Units
from anchornet.training.copula import Dependence
from anchornet.training.guarantees.record import Guarantees
from anchornet.training.guarantees.risk import Risk
from anchornet.training.report.constant import Constant
from anchornet.training.report.digest import Digest
from anchornet.training.report.headline import Headline
from anchornet.training.report.population import Population
from anchornet.training.report.report import Report
from anchornet.training.report.surprise import Surprise
from anchornet.training.report.training_rows import TrainingRows

NAMES: dict[type, tuple[str, str]] = {
    Model: ("model", "spec encoder settings predictor support stages novelty"),
    Spec: (
        "spec",
        "formula family method network group weights offset trials event censored varying constant components "
        "classes seed weight_type picked time upper entry monotone units found_group without_networks "
        "formulas causes",
    ),
    Units: ("units", "columns days"),
    Encoder: ("encoder", "outcome blocks slopes factors readings ranges clock raw strata met"),
    Outcome: (
        "outcome",
        "response classes weights offset trials event censored weight_unit floor ceiling upper entry causes",
    ),
    LevelBlock: ("level", "source levels means typical common rare salt"),
    NumberBlock: ("number", "source date unbent credible least most centre scale cycles means marked typical gaps"),
    ProductBlock: ("product", "source parts means"),
    TextBlock: ("text", "source ridge length typical has_gaps"),
    PlaceBlock: ("place", "source ridge map"),
    Ridge: ("ridge", "size features weights"),
    Map: ("map", "centre units"),
    CalendarBlock: ("calendar", "source weekdays waves means monthly"),
    Slope: ("slope", "source levels origin scale mean"),
    Factor: ("factor", "sources labels parents rare salt"),
    Reading: ("reading", "kind convention zone aliases"),
    Clock: ("clock", "source date first last step months month_ends latest open period"),
    Strata: ("strata", "column levels"),
    Draws: ("draws", "findings architecture networks centring sampling_error joint_error sampled_references"),
    Findings: ("findings", "diagnostics unbounded"),
    Architecture: ("architecture", "network waves extras level bends derived solved"),
    Bends: ("bends", "scored scores ramped ramps"),
    Networks: ("networks", "weights gates offsets b_mean spread mean root"),
    Centring: ("centring", "population projection"),
    SamplingError: ("sampling_error", "root coupling"),
    JointError: ("joint_error", "root order loose"),
    Ensemble: (
        "ensemble",
        "findings architecture networks centring sampling_error joint_error calibration correction loosening "
        "level_effects within within_error unseen_groups residualised given",
    ),
    Residualised: ("residualised", "slopes roots starts"),
    Calibration: ("calibration", "shares gates shifts disagreement noise"),
    LevelEffects: ("level_effects", "tables"),
    Within: ("within", "means shifts sds t_means"),
    UnseenGroups: ("unseen_groups", "inputs slopes left"),
    LatentPosterior: ("latent_posterior", "findings features weights root signal groups joint_error reach"),
    Features: ("features", "layout a centre within first b projection"),
    Layout: ("layout", "output component reference column"),
    Columns: ("columns", "rotation"),
    Curves: ("curves", "straight curved rotation"),
    Curve: ("curve", "index knots mixing"),
    Kernel: ("kernel", "network kind variance scales points nugget"),
    Groups: ("groups", "spread mean coupling loading correlation"),
    Unshrunk: ("unshrunk", "weights root"),
    LinearPosterior: (
        "linear_posterior",
        "findings features weights root signal groups joint_error reach spanned unshrunk residual",
    ),
    ProcessPosterior: ("process_posterior", "findings features weights root signal groups joint_error reach level"),
    Support: ("support", "whitening centres spreads radius"),
    Novelty: ("novelty", "centres sds quantiles"),
    Update: ("update", "groups given shares heard"),
    Given: ("given", "mean root shared"),
    Heard: ("heard", "cells information maps"),
    Drift: ("drift", "timeline"),
    Timeline: (
        "timeline",
        "strands order units weight shifts near far ramp doubt=widening slope_error "
        "new_unit proportional logged correlation tails",
    ),
    Strand: ("strand", "tracks"),
    Track: ("track", "process observations own terms ends"),
    Process: ("process", "walk slope slope_memory passing memory noise unknown spread wander"),
    Terms: ("terms", "frequency phase"),
    Observations: ("observations", "series time value precision loading sampling share jump"),
    Ends: ("ends", "series time state"),
    State: ("state", "mean covariance"),
    Adaptation: ("adaptation", "widths misses times"),
    Monotone: ("monotone", "grids direction anchors offset"),
    Grid: ("grid", "place direction blocks columns knots x shares slopes t"),
    Neighbours: ("neighbours", "kriging bends x residuals weights"),
    Kriging: ("kriging", "metric nugget gain spreads disagreement"),
    Balance: ("balance", "shift"),
    SmallSample: ("small_sample", "variance"),
    Coverage: ("coverage", "intervals sets by rows scope caveats new_factor"),
    Ranking: ("ranking", "scores totals refused"),
    Unknowns: ("unknowns", ""),
    QuantileFloor: ("quantile_floor", "floor"),
    Problem: (
        "problem",
        "origin unit inputs numeric groups group_level slope_means constant components shrink sampled levels starts "
        "fed smooth",
    ),
    Report: (
        "report",
        "rows norms mean largest events follow_up warnings notes shares serial training constant "
        "population headline updates",
    ),
    TrainingRows: ("training_rows", "digests surprise"),
    Digest: ("digest", "rows centre scale means"),
    Surprise: ("surprise", "mean variance rows trained"),
    Constant: ("constant", "z nll sd quantiles"),
    Population: ("population", "columns weight"),
    Headline: ("headline", "figures rows unseen linear_rows columns horizon nll clear"),
    Copula: ("copula", "angles variation stray orders"),
    Variation: ("variation", "hidden output"),
    Dependence: ("dependence", "rows mean low high"),
    Guarantees: ("guarantees", "risk notes warnings"),
    Risk: ("risk", "estimate bound draws claim"),
}
