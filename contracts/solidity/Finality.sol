// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

import {Rewards} from "./Rewards.sol";

/// @title How a version of a model becomes final, or is refused
/// @notice A version is final once most of its group's voters attest it, and refused once they no longer can.
/// Nothing is built on a version until it is final, so only a group's newest version can be open.
abstract contract Finality is Rewards {
    enum Status { Missing, Open, Final, Refused }
    enum Verdict { None, Attests, Refuses }

    /// @dev The verdicts of one voter's sites. A hospital refuses if any of its sites does.
    struct Tally { uint16 attesting; uint16 refusing; }

    /// @dev A version's id is its round plus one. The id 0 stands for the plan, the parent of the first version.
    struct Version {
        bytes32 digest;
        uint64 parent;
        uint32 round;
        Status status;
        bool pruned;
        uint16[] contributors;
        // In a slot of their own, so that what readers get does not change with each attestation.
        uint16 attestations;
        uint16 refusals;
        mapping(address site => Verdict) verdicts;
        mapping(uint256 voter => Tally) tallies;
    }

    /// @dev One group's versions. `last` is the id posted last, and `newest` the last that was not refused.
    struct Line { uint64 last; uint64 newest; mapping(uint256 id => Version) versions; }

    mapping(uint256 group => Line) internal _lines;

    event Attested(uint16 indexed group, uint32 indexed round, address indexed site);
    event Refused(uint16 indexed group, uint32 indexed round, address indexed site);
    event ModelFinal(uint16 indexed group, uint32 indexed round);
    event ModelRefused(uint16 indexed group, uint32 indexed round);

    error NotInGroup();
    error InferenceOnly();
    error NoSuchModel();
    error WrongDigest();
    error OtherVerdict();
    error AlreadyFinal();
    error WasRefused();

    /// @notice The sender confirms that the model it was shown is the recorded one, and accepts it.
    function attest(bytes32 study_, uint16 group, uint32 round, bytes32 digest) external recorded(study_) {
        Site storage site = _senderOf(group);
        Version storage version = _toJudge(group, round, digest, Verdict.Attests);
        if (version.status == Status.Refused) revert WasRefused();
        _judge(site, version, Verdict.Attests);
    }

    /// @notice The sender refuses a version that is not final, because honest sites cannot have produced it.
    function refuse(bytes32 study_, uint16 group, uint32 round, bytes32 digest) external recorded(study_) {
        Site storage site = _senderOf(group);
        if (!site.trains) revert InferenceOnly();
        Version storage version = _toJudge(group, round, digest, Verdict.Refuses);
        if (version.status == Status.Final) revert AlreadyFinal();
        _judge(site, version, Verdict.Refuses);
    }

    /// @dev The sender, who must be a registered site of `group`.
    function _senderOf(uint16 group) internal view returns (Site storage site) {
        site = _sender();
        if (site.group != group) revert NotInGroup();
    }

    /// @dev Records the sender's verdict. It is counted if the sender trains and the version is open.
    function _judge(Site storage site, Version storage version, Verdict verdict) internal {
        version.verdicts[msg.sender] = verdict;
        if (verdict == Verdict.Attests) emit Attested(site.group, version.round, msg.sender);
        else emit Refused(site.group, version.round, msg.sender);
        if (!site.trains || version.status != Status.Open) return;
        // Otherwise a coordinator could fix the shares first, and still end with a final model.
        if (closed) revert StudyClosed();
        _count(version, _voterOf(site), verdict, true);
        _decide(site.group, version);
    }

    function _afterRemoval(address leaver, Site storage site) internal virtual override {
        Line storage line = _lines[site.group];
        Version storage version = line.versions[line.newest];
        if (version.status != Status.Open || closed) return;
        Verdict verdict = version.verdicts[leaver];
        if (verdict != Verdict.None) _count(version, _voterOf(site), verdict, false);
        _decide(site.group, version);
    }

    function _toJudge(uint16 group, uint32 round, bytes32 digest, Verdict verdict)
        private view returns (Version storage version)
    {
        version = _lines[group].versions[uint256(round) + 1];
        if (version.status == Status.Missing) revert NoSuchModel();
        if (version.digest != digest) revert WrongDigest();
        Verdict earlier = version.verdicts[msg.sender];
        if (earlier == verdict) revert Repeated();
        if (earlier != Verdict.None) revert OtherVerdict();
    }

    /// @dev Adds one site's verdict to its voter's tally, or takes it away, and counts that voter anew.
    function _count(Version storage version, uint256 voter, Verdict verdict, bool add) private {
        Tally storage tally = version.tallies[voter];
        if (tally.refusing > 0) --version.refusals;
        else if (tally.attesting > 0) --version.attestations;
        if (verdict == Verdict.Attests) tally.attesting = add ? tally.attesting + 1 : tally.attesting - 1;
        else tally.refusing = add ? tally.refusing + 1 : tally.refusing - 1;
        if (tally.refusing > 0) ++version.refusals;
        else if (tally.attesting > 0) ++version.attestations;
    }

    function _decide(uint16 group, Version storage version) private {
        uint256 voters = _votersIn(group);
        if (2 * uint256(version.attestations) > voters) {
            version.status = Status.Final;
            _credit(version.contributors);
            emit ModelFinal(group, version.round);
        } else if (version.refusals > 0 && 2 * uint256(version.refusals) >= voters) {
            version.status = Status.Refused;
            _lines[group].newest = version.parent;
            emit ModelRefused(group, version.round);
        }
    }
}
