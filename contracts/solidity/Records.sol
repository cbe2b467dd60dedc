// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// @title What every record of a study has in common
/// @notice Each write names its study, so it cannot be replayed into another, and extends one running hash.
abstract contract Records {
    /// @notice The hash of the plan; on a hospital's own chain, of the plan and the hospital.
    bytes32 public immutable study;
    /// @notice Who posts global models. It has no vote.
    address public immutable coordinator;
    /// @notice The block that holds the deployment, where a reader starts.
    uint256 public immutable firstBlock;
    /// @notice A hash of every write so far, with its author, in order. It does not depend on the kind of chain.
    bytes32 public trail;

    /// @notice Opens the events of every write.
    event Recorded(bytes32 trail);

    /// @notice This very record is already here. A client that is retrying takes it as success.
    error Repeated();
    /// @notice A different record already fills this slot.
    error Conflict();
    error OtherStudy();
    error NotCoordinator();

    constructor(bytes32 study_) {
        study = study_;
        coordinator = msg.sender;
        firstBlock = block.number;
        trail = study_;
        emit Recorded(study_);
    }

    modifier recorded(bytes32 study_) {
        _record(study_);
        _;
    }

    modifier onlyCoordinator() {
        if (msg.sender != coordinator) revert NotCoordinator();
        _;
    }

    /// @dev For a slot that is already filled.
    function _refuseSecond(bool same) internal pure {
        if (same) revert Repeated();
        revert Conflict();
    }

    function _record(bytes32 study_) private {
        if (study_ != study) revert OtherStudy();
        bytes32 next = keccak256(abi.encodePacked(trail, msg.sender, msg.data));
        trail = next;
        emit Recorded(next);
    }
}
